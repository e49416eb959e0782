#include "topo/grouping.h"

#include <algorithm>
#include <unordered_map>

namespace stretto {

Grouping::Grouping(std::span<const std::uint64_t> label_of_rank)
    : group_of_(label_of_rank.size()),
      index_in_group_(label_of_rank.size()),
      members_(label_of_rank.size()) {
  std::unordered_map<std::uint64_t, Rank> group_of_label;
  std::vector<Rank> sizes;
  for (Rank rank = 0; rank < label_of_rank.size(); ++rank) {
    const auto [entry, is_new] = group_of_label.try_emplace(label_of_rank[rank], sizes.size());
    if (is_new) {
      sizes.push_back(0);
    }
    group_of_[rank] = entry->second;
    index_in_group_[rank] = sizes[entry->second]++;
  }
  for (const Rank size : sizes) {
    starts_.push_back(starts_.back() + size);
    largest_ = std::max(largest_, size);
  }
  for (Rank rank = 0; rank < label_of_rank.size(); ++rank) {
    members_[starts_[group_of_[rank]] + index_in_group_[rank]] = rank;
  }
}

}  // namespace stretto
