#pragma once

#include "algorithms/channel_transport.h"
#include "components/tl/shm/shm_wire.h"

namespace stretto::shm {

// The "one_round" algorithm of each operation that has one. Every rank writes directly to the ranks
// that need its data, and reads or reduces its input in place in the queues.
//
// When peers are on time the call needs no Transfer, and a blocking call completes inside post. A
// call with too many ranks or bytes runs a portable algorithm instead.
std::vector<const Algorithm*> one_round_algorithms();

// The per-team state of tl/shm. It runs the one-round and the portable algorithms.
class ShmTeam final : public ChannelTeam {
 public:
  static constexpr Rank max_one_round_ranks = 16;

  ShmTeam(Team& team, ShmWire& wire, const Tuning& tuning);

  std::unique_ptr<Task> make_task(const Algorithm& algorithm, Call& call) override;
  void on_loss(Rank rank) noexcept override;

  Team& team;
  ShmWire& wire;
  std::array<Connection*, max_one_round_ranks>
      connections{};  // By team rank, if the team has at most max_one_round_ranks.
};

}  // namespace stretto::shm
