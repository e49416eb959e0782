// Who belongs to a team that masks, in memory that its ranks on one node share.
#pragma once

#include <sys/types.h>

#include <functional>
#include <memory>
#include <vector>

#include "base/types.h"

namespace stretto {

// What the ranks of a team must agree on in order to take a rank back. A set has a bit for each
// rank, and a new team's values are all zero.
struct Membership {
  bool operator==(const Membership&) const = default;

  std::uint64_t generation = 0;
  std::uint64_t masked = 0;        // The ranks that are known not to be members of this generation.
  std::uint64_t admitted = 0;      // The members that were masked in the previous one.
  std::uint64_t uses_device = 0;   // Whether this generation began by connecting the GPUs.
  std::uint64_t waiting = 0;       // The ranks that are idle, and wait for the next generation.
  std::uint64_t needs_device = 0;  // Whether one of those has connected its GPU.
  std::uint64_t admit_calls = 0;   // The most that any member has made in this generation.
  std::uint64_t is_admitting = 0;  // Whether the latest of those admits ranks.
};

// One rank's view of a team's Membership, and of each rank's process and address. No operation
// takes a lock, so a process may be killed or stopped anywhere.
class MembershipTable : NonMovable {
 public:
  static constexpr Rank max_ranks = 64;

  // For a rank of a new team. The first of them creates the table.
  MembershipTable(std::uint64_t team_key, std::span<const pid_t> processes, Rank rank,
                  ConstBytes address);
  // For a process that replaces `rank`, which is masked from then on.
  MembershipTable(int segment, std::uint64_t team_key, Rank size, Rank rank, ConstBytes address);
  // Leaves the rank's place free for another process.
  ~MembershipTable();

  int segment() const { return segment_; }

  Membership read() const;
  // Applies `change` atomically, and returns the result. It may be called several times.
  Membership update(const std::function<void(Membership&)>& change);

  // Those of `ranks` whose process is alive and has the team.
  std::uint64_t living(std::uint64_t ranks) const;
  // Valid only if a later `read` finds the rank unmasked, since a replacement overwrites it.
  std::vector<std::byte> address_of(Rank rank) const;

 private:
  struct Header;
  struct Entry;
  struct Detach {
    void operator()(Header* header) const;
  };

  void attach();
  Entry& entry(Rank rank) const;
  Membership read(std::uint64_t& head) const;
  void publish(ConstBytes address);

  int segment_;
  Rank size_;
  Rank rank_;
  std::unique_ptr<Header, Detach> header_;
};

}  // namespace stretto
