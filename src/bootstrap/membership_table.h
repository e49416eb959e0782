// Who belongs to a team that masks, in a place that all of its ranks reach.
#pragma once

#include <chrono>
#include <functional>
#include <vector>

#include "component/component.h"

namespace stretto {

// What the ranks of a team must agree on in order to take a rank back. A new team's values are all
// zero.
struct Membership {
  bool operator==(const Membership&) const = default;

  std::uint64_t generation = 0;
  RankBits masked = {};            // The ranks that are known not to be members of this generation.
  RankBits admitted = {};          // The members that were masked in the previous one.
  std::uint64_t uses_device = 0;   // Whether this generation began by connecting the GPUs.
  std::uint64_t has_begun = 0;     // Whether a member has ended its set-up.
  RankBits lost_again = {};        // The admitted ranks that the first to do so had lost.
  RankBits waiting = {};           // The ranks that are idle, and wait for the next generation.
  std::uint64_t needs_device = 0;  // Whether one of those has connected its GPU.
  std::uint64_t admit_calls = 0;   // The most that any member has made in this generation.
  std::uint64_t is_admitting = 0;  // Whether the latest of those admits ranks.
};

// One rank's view of a team's Membership, and of each rank's address. No operation takes a lock, so
// a process may be killed or stopped anywhere. Any may block, so call them outside the context.
class MembershipTable : NonMovable {
 public:
  virtual ~MembershipTable() = default;

  // Applies `change` atomically, and returns the result. It may be called several times.
  virtual Membership update(const std::function<void(Membership&)>& change) = 0;
  Membership read() {
    return update([](const Membership&) {});
  }

  // Those of `ranks` that are not known to have left the team.
  virtual RankBits living(const RankBits& ranks) const = 0;
  // Valid only if a later `read` finds the rank unmasked, since a process may replace it.
  virtual std::vector<std::byte> address_of(Rank rank) = 0;

  // How long a rank that waits for a change sleeps between reads.
  virtual std::chrono::microseconds nap() const = 0;
};

}  // namespace stretto
