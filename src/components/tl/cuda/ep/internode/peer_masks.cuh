// Masking between nodes. Each rank then counts as a node, so that no token depends on a relay, and
// send queue q and receive queue q have the same peer.
#pragma once

#include <stretto/channel_device.hpp>

#include "components/tl/cuda/device/kernel_context.cuh"
#include "components/tl/cuda/ep/internode/params.h"

namespace stretto::gpu {

// The peers that this rank's kernels have given up on. Only block 0 waits and masks. A mask takes
// effect at a numbered barrier, so that all blocks leave out the same chunks.
class PeerMasks {
 public:
  __device__ PeerMasks(const QueueParams& params, const DeviceCommunicator& dev_comm,
                       KernelContext& ctx)
      : params_(params), dev_comm_(dev_comm), ctx_(ctx) {}

  __device__ bool is_enabled() const { return params_.masked_from != nullptr; }

  __device__ bool has_queue(std::uint32_t queue) const {
    if (!is_enabled()) [[likely]] {
      return false;
    }
    const std::uint64_t from = as_volatile(params_.masked_from[queue]);
    return from != 0 && from <= ctx_.barriers() + 1;
  }

  __device__ bool has_rank(Rank other) const {
    return has_queue(params_.relay_map.send_queue_to(other));
  }

  // A single thread calls it. The mask takes effect after `barriers` more.
  __device__ void mask(std::uint32_t queue, std::uint32_t barriers) const {
    if (as_volatile(params_.masked_from[queue]) == 0) {
      as_volatile(params_.masked_from[queue]) = ctx_.barriers() + barriers + 1;
      as_volatile(dev_comm_.status->lost[global_rank_id(params_.relay_map.endpoint(queue).peer)]) =
          1;
    }
  }

  // Waits until every peer has sent `count` of a signal or is masked, or the call has failed.
  //
  // A rank that stops halfway through a round keeps only some ranks waiting, and those keep the
  // others. So a rank that has waited for half the timeout says so, and is given twice the time.
  __device__ void await_or_mask(std::uint32_t signal, std::uint64_t count,
                                std::uint32_t barriers) const {
    constexpr std::uint32_t polls_per_check = 1024;
    const std::uint32_t queue = threadIdx.x;
    const bool has_peer = queue < params_.relay_map.send_queues() && !has_queue(queue);
    const Rank peer = has_peer ? params_.relay_map.endpoint(queue).peer : 0;
    const device::Channel channel(params_.channels, peer);
    const std::uint64_t since = ptx::nanoseconds();
    const std::uint64_t heartbeats = has_peer ? channel.signal_total(heartbeat_signal) : 0;
    const auto is_late = [&] {
      const bool is_waiting = channel.signal_total(heartbeat_signal) != heartbeats;
      return has_passed(since, dev_comm_.timeout_ns * (is_waiting ? 2 : 1));
    };

    HostStatus& status = *dev_comm_.status;
    const Rank id = global_rank_id(peer);
    bool owes_heartbeat = has_peer;
    bool waits = has_peer;
    std::uint32_t polls = 0;
    do {
      if (waits && polls % polls_per_check == 0) {
        if (polls != 0 && (!has_no_failure(dev_comm_) || as_volatile(status.abort) != 0)) {
          ctx_.fail(Cause::aborted, id);
          waits = false;
        } else if (as_volatile(status.lost[id]) != 0 || (polls != 0 && is_late())) {
          mask(queue, barriers);
          waits = false;
        }
      }
      waits = waits && channel.signal_total(signal) < count;
      if (++polls % polls_per_check == 0 && has_peer) {
        as_volatile(status.awaited[id]) = waits ? 1 : 0;
        if (owes_heartbeat && has_passed(since, dev_comm_.timeout_ns / 2)) {
          owes_heartbeat = false;
          channel.signal(heartbeat_signal);
        }
      }
    } while (__syncthreads_and(!waits) == 0);
    if (has_peer && polls >= polls_per_check) {
      as_volatile(status.awaited[id]) = 0;
    }
  }

 private:
  const QueueParams& params_;
  const DeviceCommunicator& dev_comm_;
  KernelContext& ctx_;
};

}  // namespace stretto::gpu
