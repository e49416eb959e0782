// The RECEIVE phase of a split dispatch or combine. The SEND has moved this rank's data, so one
// warp waits for the other ranks to have moved theirs.
#include "components/tl/cuda/device/wait.cuh"
#include "components/tl/cuda/ep/route_table.h"

namespace stretto::gpu {
namespace {

__global__ void receive(const __grid_constant__ ReceiveParams params) {
  const DeviceCommunicator& dev_comm = params.dev_comm;
  ptx::await_previous_kernel();
  if (dev_comm.signal_pad(dev_comm.rank).failure != 0) {
    fail_call(dev_comm, Cause::aborted, dev_comm.rank);
    return;
  }
  const PendingCall& call = *params.pending_call;
  for (Rank peer = 0; peer < dev_comm.ranks; ++peer) {
    if (!await_arrivals(dev_comm, peer, call.blocks[peer], call.barrier) &&
        !has_no_failure(dev_comm)) {
      return;
    }
  }
}

}  // namespace

Kernel<ReceiveParams> receive_kernel() { return {reinterpret_cast<const void*>(receive)}; }

}  // namespace stretto::gpu
