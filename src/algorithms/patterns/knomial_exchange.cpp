#include "algorithms/patterns/knomial_exchange.h"

namespace stretto {
namespace {

Rank next_group_size(Rank remaining, Rank radix) {
  if (remaining <= radix) {
    return remaining;
  }
  for (Rank divisor = radix; divisor >= 2; --divisor) {
    if (remaining % divisor == 0) {
      return divisor;
    }
  }
  return radix;
}

}  // namespace

KnomialExchange::KnomialExchange(Rank rank, Rank size, Rank radix, Rank root) {
  Rank loop_size = 1;
  Rank remaining = size;
  do {
    const Rank group_size = next_group_size(remaining, radix);
    group_sizes_[rounds_++] = static_cast<std::uint16_t>(group_size);
    loop_size *= group_size;
    remaining /= group_size;
  } while (remaining > 1);

  rank_map_ = {.ranks = size, .root = root, .extra_ranks = size - loop_size};
  const Rank position = behind(rank, root, size);
  const bool paired = position / 2 < rank_map_.extra_ranks;
  loop_rank_ = paired ? position / 2 : position - rank_map_.extra_ranks;
  is_extra_ = paired && position % 2 == 1;
}

KnomialGroup KnomialExchange::group(Rank round) const {
  Rank stride = 1;
  for (Rank earlier = 0; earlier < round; ++earlier) {
    stride *= group_sizes_[earlier];
  }
  const Rank size = group_sizes_[round];
  const Rank index = loop_rank_ / stride % size;
  return {.size = size,
          .index = index,
          .first_loop_rank = loop_rank_ - index * stride,
          .stride = stride,
          .rank_map = rank_map_};
}

KnomialGroup KnomialExchange::pair() const {
  return {.size = 2,
          .index = is_extra_ ? 1U : 0U,
          .first_loop_rank = 2 * loop_rank_,
          .rank_map = {.ranks = rank_map_.ranks, .root = rank_map_.root}};
}

}  // namespace stretto
