#pragma once

#include <optional>
#include <unordered_map>
#include <vector>

#include "base/steps.h"

namespace stretto {

class Team;

// Finds the key of a team that has no OOB of its own.
//
// The key comes from the members and from how many teams of those members rank 0 began before.
// Threads may begin such teams in different orders on different ranks, so rank 0 announces the
// caller's id of each, and the others match by id. Ids may also be process-local: an announcement
// whose id no team here has goes to the oldest team that waits.
class TeamKeys {
 public:
  Steps find_key(Team& team, std::uint64_t caller_id, std::uint64_t& key);

 private:
  struct Announcement {
    std::uint32_t round;
    std::uint64_t caller_id;
    double stray_after;  // Until then, another thread may still begin the team with this id.
  };

  class Seeker;

  // What is known about the teams of one list of members.
  struct Circle {
    std::optional<std::uint32_t> claim(const Seeker& seeker);

    std::uint32_t rounds = 0;
    const Seeker* listener = nullptr;
    std::vector<const Seeker*> seekers;
    std::vector<Announcement> unclaimed;
  };

  std::unordered_map<std::uint64_t, Circle> circles_;
};

}  // namespace stretto
