#pragma once

#include <sys/types.h>

#include <memory>

#include "bootstrap/membership_table.h"

namespace stretto {

// The membership table of a team on one node, in shared memory. It knows each rank's process.
class SharedTable final : public MembershipTable {
 public:
  static constexpr Rank max_ranks = 64;

  // For a rank of a new team. The first of them creates the table.
  SharedTable(std::uint64_t team_key, std::span<const pid_t> processes, Rank rank,
              ConstBytes address);
  // For a process that replaces `rank`, which is masked from then on.
  SharedTable(int segment, std::uint64_t team_key, Rank size, Rank rank, ConstBytes address);
  // Leaves the rank's place free for another process.
  ~SharedTable() override;

  int segment() const { return segment_; }

  Membership update(const std::function<void(Membership&)>& change) override;
  RankBits living(const RankBits& ranks) const override;
  std::vector<std::byte> address_of(Rank rank) override;
  std::chrono::microseconds nap() const override { return std::chrono::microseconds(200); }

 private:
  struct Header;
  struct Entry;
  struct Detach {
    void operator()(Header* header) const;
  };

  void attach();
  Entry& entry(Rank rank) const;
  Membership read_with_head(std::uint64_t& head) const;
  void publish(ConstBytes address);

  int segment_;
  Rank size_;
  Rank rank_;
  std::unique_ptr<Header, Detach> header_;
};

}  // namespace stretto
