#include "components/tl/nccl/pair.h"

#include "base/hash.h"
#include "component/service.h"
#include "components/tl/nccl/connect.h"

namespace stretto::nccl {
namespace {

Group group_of(Rank rank, Rank peer) {
  const auto [low, high] = std::minmax(rank, peer);
  return {.rank = rank == low ? 0U : 1U,
          .size = 2,
          .first = low,
          .stride = static_cast<std::int32_t>(high - low)};
}

}  // namespace

Pair::Pair(Team& team, Rank peer, Device* device, const Logger& log)
    : team_(team),
      group_(group_of(team.rank(), peer)),
      channel_(team.wire(), team, group_, {mix(team.key(), "nccl invitation"), 0}),
      steps_(or_fail_team(team, set_up(device, log))) {
  channel_.receive(1 - group_.rank, bytes_of(invitations_[0]));
}

// A peer that has left without sending an invitation matters only once this rank needs it.
bool Pair::is_invited() {
  try {
    return channel_.arrivals().await_ready();
  } catch (const Error&) {
    return false;
  }
}

bool Pair::advance() {
  has_begun_ = has_begun_ || is_wanted_ || is_invited();
  if (is_connecting()) {
    try {
      has_ended_ = steps_.advance();
    } catch (const Error&) {
      has_ended_ = true;
    }
  }
  return has_ended_;
}

Steps Pair::set_up(Device* device, const Logger& log) {
  channel_.send(1 - group_.rank, bytes_of(invitations_[1]));
  co_await channel_.wait();
  for (Rank sender = 0; sender < 2 && (sender == 0 || from_[0]); ++sender) {
    const Members members{group_, sender};
    co_await connect(team_, members, device, log, from_[sender]);
  }
}

}  // namespace stretto::nccl
