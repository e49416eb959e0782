#pragma once

#include <memory>
#include <optional>
#include <vector>

#include "component/component.h"
#include "select/score_table.h"

namespace stretto {

struct TransportInstance;

// The transports that all ranks of a team can use, and the choice among them for each call.
class Selection : NonMovable {
 public:
  // A transport that the team uses.
  struct Member {
    const TransportInstance* instance;
    std::unique_ptr<TransportTeam> team;
  };

  // Finds the transports that all members have opened. That needs no message.
  explicit Selection(Team& team);

  // The best wire of those transports. Null only for a team of one.
  Wire* wire() const { return wire_; }

  // Joins and prepares the transports, votes on them, and builds the score table.
  Steps form();
  void leave_transports() { members_.clear(); }

  // The best candidate that supports the call, or null. It changes nothing, and all ranks get the
  // same answer once their transports have been set up for the call.
  const Candidate* choose(const Call& call) const {
    for (const Candidate& candidate : scores_->candidates(call.op, call.memory, call.agreed_size)) {
      const TransportTeam& transport = *member_for(candidate).team;
      if (call.bound_to != nullptr && call.bound_to != &transport) [[unlikely]] {
        continue;
      }
      if (transport.supports(*candidate.algorithm, call)) [[likely]] {
        return &candidate;
      }
    }
    return nullptr;
  }
  // The candidate that a TUNE rule chose for a one-sided alltoallv, or null if no rule makes it
  // one-sided. Throws if the only such rule belongs to a transport that this team lacks.
  const Candidate* choose_one_sided(MemoryKind memory) const;

  const Member& member_for(const Candidate& choice) const {
    return members_[choice.transport_index];
  }
  // During team creation some members have no `team`.
  const std::vector<Member>& members() const { return members_; }
  const ScoreTable& scores() const { return *scores_; }
  // Waits for those of every transport. The context has not been entered.
  void await_replays() const {
    for (const Member& member : members_) {
      member.team->await_replays();
    }
  }

 private:
  bool all_accept(const TransportInstance& instance) const;
  Steps prepare(Member& member);
  Steps vote_on_prepared();
  void build_score_table();

  Team& team_;
  Wire* wire_ = nullptr;
  const ScoreTable* scores_ = nullptr;
  std::vector<Member> members_;
};

}  // namespace stretto
