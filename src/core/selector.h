// Turns a context's settings into the transports that it opens and the tables that its teams use.
#pragma once

#include <map>
#include <vector>

#include "config/config.h"
#include "core/component.h"
#include "select/score_table.h"

namespace stretto {

class Selector : Pinned {
 public:
  // Fails if a TUNE rule or a list of transports is bad.
  explicit Selector(const Config& config);

  // Logs the names in those lists that stand for nothing in this install.
  void warn_of_absent_transports(const Logger& log) const;

  bool allows(const Transport& transport) const { return choices_.at(&transport).allowed; }
  const std::vector<TuneRule>& user_rules(const Transport& transport) const {
    return choices_.at(&transport).rules;
  }

  // Teams of one shape with the same transports share a table, which keeps creating them cheap.
  const ScoreTable& table_for(const std::vector<const Transport*>& transports,
                              const TeamShape& shape);

 private:
  struct Choice {
    bool allowed = true;
    std::vector<TuneRule> rules;
  };

  void apply_transport_list(const Config::Entry& list);
  void apply_layer_list(const Config::Entry& list);

  std::map<const Transport*, Choice> choices_;
  std::vector<std::string> absences_;
  std::map<TeamShape, std::map<std::vector<const Transport*>, ScoreTable>> tables_;
};

}  // namespace stretto
