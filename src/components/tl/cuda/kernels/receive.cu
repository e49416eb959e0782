// The second half of a split dispatch or combine. The first half has moved this rank's share, so
// one warp waits for the other ranks to have moved theirs.
#include "components/tl/cuda/kernels/route_table.h"
#include "components/tl/cuda/kernels/wait.cuh"

namespace stretto::gpu {
namespace {

__global__ void receive(const __grid_constant__ ReceiveParams params) {
  const Fabric& fabric = params.fabric;
  if (fabric.mailbox(fabric.rank).failure != 0) {
    give_up(fabric, Cause::aborted, fabric.rank);
    return;
  }
  const OpenCall& call = *params.open_call;
  for (Rank peer = 0; peer < fabric.ranks; ++peer) {
    if (!await_arrivals(fabric, peer, call.blocks[peer], call.barrier) && !goes_on(fabric)) {
      return;
    }
  }
}

}  // namespace

Kernel<ReceiveParams> receive_kernel() { return {reinterpret_cast<const void*>(receive)}; }

}  // namespace stretto::gpu
