// The kernel that tries the link between two ranks.
#pragma once

#include "components/tl/cuda/device/communicator.h"

namespace stretto::gpu {

// What a rank found wrong with a link, as bits.
enum LinkFault : std::uint8_t { lost_flag = 1, wrong_writes = 2, wrong_reads = 4 };

// One warp runs it. It first writes this rank's sample to both signal pads. A second launch, after
// the peer's first has ended, looks for the peer's sample in both.
struct LinkParams {
  SignalPad* own_pad;
  SignalPad* peer_pad;
  std::uint8_t* faults;  // Null in the first launch.
  std::uint64_t team_key;
  Rank rank;
  Rank peer;
  bool use_tma;
};

Kernel<LinkParams> link_kernel();

}  // namespace stretto::gpu
