#pragma once

#include <ucc/api/ucc.h>

#include <memory>
#include <vector>

#include "bootstrap/bootstrap.h"
#include "bootstrap/rendezvous.h"
#include "core/team/team.h"

namespace stretto {

// Owns a team, and takes it from the caller's description of its members to being usable.
// Each of the `start` functions is one way to describe them.
class TeamMaker : NonMovable {
 public:
  TeamMaker(CoreContext& context, Bootstrap& bootstrap)
      : context_(context), bootstrap_(bootstrap) {}
  ~TeamMaker();

  // The members of `oob`, who need not have met before.
  void start(const ucc_oob_coll_t& oob, std::uint64_t matching);
  // The peers at indices `places` in `address_table`.
  void start(std::shared_ptr<const AddressTable> address_table,
             std::span<const std::uint64_t> places, TeamKeys::Terms terms);
  // The ranks of `parent` that are `included`, in order of `label`.
  void start(TeamMaker& parent, std::uint64_t label, bool included);
  // `rank` of a team that exists already, with all other ranks masked. It is usable at once.
  void start(const UniqueId& id, Rank rank, const std::optional<Store>& store);

  // For a usable team. The caller has entered the context.
  void enable_masking();
  // Gives a team that masks a store, unless it needs none. The caller has not entered the context.
  void set_store(const Store& store);
  // Throws unless the team masks and can take ranks back.
  Rendezvous& rendezvous();

  // Advances the creation, and returns its state. The caller has not entered the context.
  ucc_status_t test();

  // For a context that is destroyed first. The team then refuses calls, and its peers are not told.
  void close();

  CoreContext& context() const { return context_; }
  // Null until the team is usable, and for a rank that was not included.
  CoreTeam* team() const { return usable_; }
  // The members' labels, if the team has a parent.
  const std::vector<std::uint64_t>& labels() const { return labels_; }
  // Whether requests, or children that are forming, still refer to the team.
  bool is_in_use() const { return team_.use_count() > 1 || (team_ && team_->is_in_use()); }
  bool uses_device() const { return team_ && team_->uses_device(); }

 private:
  Steps form_after_exchange(Rank rank);
  Steps form_by_id(TeamKeys::Terms terms);
  Steps form_from(std::shared_ptr<CoreTeam> parent, std::uint32_t round, std::uint64_t label,
                  bool included);
  Steps form(std::uint64_t key);
  Steps unless_failed(Steps forming);
  void launch(Steps steps);
  void fail_for_race();

  CoreContext& context_;
  Bootstrap& bootstrap_;
  std::shared_ptr<const AddressTable> address_table_;
  std::optional<Rendezvous> rendezvous_;  // It holds the rank's place until the team has gone.
  std::shared_ptr<CoreTeam> team_;
  CoreTeam* usable_ = nullptr;
  std::vector<std::uint64_t> labels_;
  std::uint32_t children_ = 0;    // The splits begun from this team.
  std::optional<Rank> oob_rank_;  // Set while the OOB exchange is under way.
  Steps exchange_;
  std::optional<TeamKeys::TeamWithoutId> without_id_;
  TeamCreation creation_;
};

}  // namespace stretto
