#pragma once

#include <memory>
#include <optional>
#include <unordered_map>
#include <vector>

#include "base/steps.h"

namespace stretto {

class Team;

// Finds the key of a team that has no OOB of its own.
//
// The member that is first in the roster leads. It makes the key from the members and from how many
// teams of those members it began before, and announces the caller's id of each such team down a
// tree. The others match announcements by id, so they may begin the teams in another order. Ids may
// also be process-local: an announcement that no team claims in time goes to the oldest that waits.
//
// A rank waits only for ranks before it in the roster. Open MPI forms one team at a time in each
// process, in orders that differ when it has threads, and any wait in both directions can deadlock.
class TeamKeys {
 public:
  explicit TeamKeys(double patience_seconds) : patience_seconds_(patience_seconds) {}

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
    std::uint32_t rounds = 0;
    std::vector<const Seeker*> seekers;  // Oldest first.
    std::vector<Announcement> unclaimed;
    // Listening outlasts the team that began it if that team takes a stray announcement.
    Steps listening;
  };

  static Steps listen(Circle& circle, std::unique_ptr<Team> team, std::uint64_t members);
  std::optional<std::uint32_t> claim(Circle& circle, const Seeker& seeker);

  double patience_seconds_;
  std::unordered_map<std::uint64_t, Circle> circles_;
};

}  // namespace stretto
