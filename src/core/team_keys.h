#pragma once

#include <memory>
#include <optional>
#include <unordered_map>
#include <vector>

#include "base/log.h"
#include "base/steps.h"

namespace stretto {

class Context;
class Team;

// Finds the key of a team that has no OOB of its own.
//
// The member that is first in the roster leads. It makes the key from the members and from how many
// teams of those members it began before, and announces the caller's id of each such team down a
// tree. The others take the oldest announcement with their own id. An announcement with another id
// may be for a team that they have yet to begin, so they never take that one instead, unless the
// user has said that ids are process-local (UCC_TEAM_ID_PATIENCE=0).
//
// A rank waits only for ranks before it in the roster. Open MPI forms one team at a time in each
// process, in orders that differ when it has threads, and any wait in both directions can deadlock.
class TeamKeys {
 public:
  // The id of teams that were given none. They match each other in order.
  static constexpr std::uint64_t no_id = unlimited;

  explicit TeamKeys(const Context& context);

  // If the ids never match, this fails `team`, and gives it the key of the leader's team that was
  // left over, so that the other ranks hear of it.
  Steps find_key(Team& team, std::uint64_t caller_id, std::uint64_t& key);

 private:
  struct Announcement {
    std::uint32_t round;
    std::uint64_t caller_id;
    double heard_at;
  };

  struct Seeker;

  // The teams of one list of members.
  struct Circle {
    bool has_seeker(std::uint64_t id) const;
    const Announcement* with_id_of(const Seeker& seeker) const;

    std::uint32_t rounds = 0;
    std::vector<const Seeker*> seekers;  // Oldest first.
    std::vector<Announcement> unclaimed;
    // Listening outlasts the team that began it if that team takes an earlier announcement.
    Steps listening;
  };

  static Steps listen(Circle& circle, std::unique_ptr<Team> team, std::uint64_t members);
  std::optional<std::uint32_t> claim(Seeker& seeker) const;
  const Announcement* give_up_when_due(Seeker& seeker) const;

  const Logger& log_;
  double patience_seconds_;
  std::unordered_map<std::uint64_t, Circle> circles_;
};

}  // namespace stretto
