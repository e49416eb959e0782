// Small exchanges for setting things up, over Team::service_channel.
#pragma once

#include <functional>
#include <type_traits>

#include "component/channel.h"

namespace stretto {

struct Generation;

// Leaves every rank with the merge of all ranks' values, in log2(size) rounds. A value may be
// merged in more than once, so `merge(mine, theirs)` must be idempotent, like AND, OR, min or max.
template <class T, class Merge>
Steps agree(Channel& channel, T& value, Merge merge) {
  static_assert(std::is_trivially_copyable_v<T>);
  const Rank size = channel.size();
  const std::span<T> pair = channel.scratch_array<T>(2);
  for (std::uint64_t distance = 1; distance < size; distance *= 2) {
    pair[0] = value;
    channel.send((channel.rank() + distance) % size, bytes_of(pair[0]));
    channel.receive((channel.rank() + size - distance) % size, bytes_of(pair[1]));
    co_await channel.wait();
    merge(value, pair[1]);
  }
}

// Gathers equally long contributions into `all`, in rank order.
STRETTO_EXPORT Steps share(Channel& channel, ConstBytes mine, Bytes all);

// The same for a team that masks. Each rank tells every other, since one that is lost halfway would
// pass nothing on. A contribution may be shorter than its place, and a masked rank's is undefined.
// Once `is_late` holds, the ranks that are still awaited are masked, with the reason `how`.
STRETTO_EXPORT Steps share_with_unmasked(Team& team, Channel& channel, ConstBytes mine, Bytes all,
                                         std::function<bool()> is_late, std::string_view how);
// With a deadline, if a generation is beginning.
STRETTO_EXPORT Steps share_with_unmasked(Team& team, Channel& channel, ConstBytes mine, Bytes all,
                                         const Generation* generation);

// Runs an exchange whose error also fails the team, since ranks may then disagree on its result.
STRETTO_EXPORT Steps or_fail_team(Team& team, Steps exchange);

}  // namespace stretto
