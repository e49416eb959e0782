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
// tree. Ids may be process-local, and ranks may begin teams in different orders, but no rule serves
// both at once. UCC_TEAM_ID_PATIENCE says whether the others match by id or by order.
//
// A rank waits only for ranks before it in the roster. Open MPI forms one team at a time in each
// process, in orders that differ when it has threads, and any wait in both directions can deadlock.
class TeamKeys {
 public:
  explicit TeamKeys(const Context& context);

  Steps find_key(const Team& team, std::uint64_t caller_id, std::uint64_t& key);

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
  std::optional<std::uint32_t> claim(Circle& circle, const Seeker& seeker) const;
  const Announcement* match_by_id(const Circle& circle, const Seeker& seeker) const;
  static const Announcement* match_by_order(const Circle& circle, const Seeker& seeker);

  const Logger& log_;
  double patience_seconds_;
  std::unordered_map<std::uint64_t, Circle> circles_;
};

}  // namespace stretto
