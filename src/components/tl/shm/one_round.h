#pragma once

#include "algorithms/channel_transport.h"
#include "components/tl/shm/shm_wire.h"

namespace stretto::shm {

// The algorithm named "one_round", for each operation that has it: every rank writes straight to
// those that need its data, and reads or reduces what it gets where it lies in their lanes.
//
// When peers are on time, the call needs no Transfer, and one whose caller blocks ends inside post.
// A call with too many ranks or bytes for that runs a portable algorithm.
std::vector<const Algorithm*> one_round_algorithms();

// Serves a team with those algorithms and the portable ones.
class ShmTeam final : public ChannelTeam {
 public:
  static constexpr Rank most_one_round_ranks = 16;

  ShmTeam(Team& team, ShmWire& wire, const Tuning& tuning);

  std::unique_ptr<Task> make_task(const Algorithm& algorithm, Call& call) override;

  Team& team;
  ShmWire& wire;
  std::array<Link*, most_one_round_ranks> links{};  // By team rank, if the team is that small.
};

}  // namespace stretto::shm
