#pragma once

#include <span>
#include <vector>

#include "base/types.h"

namespace stretto {

// A team's ranks, grouped by node or by socket. Groups are numbered in order of their lowest rank.
class STRETTO_EXPORT Grouping {
 public:
  Grouping() = default;
  // Ranks with equal labels form a group.
  explicit Grouping(std::span<const std::uint64_t> label_of_rank);

  Rank count() const { return static_cast<Rank>(starts_.size() - 1); }
  Rank largest() const { return largest_; }
  Rank group_of(Rank rank) const { return group_of_[rank]; }
  Rank index_in_group(Rank rank) const { return index_in_group_[rank]; }

  // In ascending order, so the first can serve as the leader.
  std::span<const Rank> members(Rank group) const {
    return std::span(members_).subspan(starts_[group], starts_[group + 1] - starts_[group]);
  }

 private:
  std::vector<Rank> group_of_;
  std::vector<Rank> index_in_group_;
  std::vector<Rank> members_;
  std::vector<Rank> starts_{0};
  Rank largest_ = 0;
};

}  // namespace stretto
