// The trial of the queues. A warp puts a short and a long message on a queue, and then checks
// the peer's as soon as each is signalled. The kernel runs all the while, as a call's would, so a
// transfer that has to wait for the GPU never arrives.
#include "components/tl/cuda/ep/internode/queues.cuh"

namespace stretto::gpu {
namespace {

// One warp's part of the trial of one queue.
class QueueTrial {
 public:
  static constexpr std::uint32_t messages = 2;

  __device__ QueueTrial(const TrialParams& params, std::uint32_t queue)
      : params_(params),
        queue_(queue),
        other_end_(params.queues.relay_map.endpoint(queue)),
        channel_(params.queues.channels, other_end_.peer) {}

  __device__ void send(std::uint32_t message) const {
    for (std::uint32_t i = lane(); i < words(message); i += warp_size) {
      chunk(message)[i] = pattern(params_.queues.relay_map.rank, queue_, message, i);
    }
    __syncwarp();
    if (lane() == 0) {
      channel_.put_with_signal({0, offset(other_end_.peer_queue, messages + message)},
                               {0, offset(queue_, message)}, words(message) * sizeof(std::uint64_t),
                               signal_of(queue_));
    }
  }

  // The last words come last, so they are looked at first.
  __device__ void check(std::uint32_t message, std::uint64_t since) const {
    if (from_lane(0, lane() == 0 && await_signal(message, since) ? 1 : 0) == 0) {
      return report(TrialOutcome::Fault::no_signal);
    }
    __syncwarp();
    bool is_right = true;
    for (std::uint32_t left = words(message); left != 0; left -= warp_size) {
      const std::uint32_t i = left - 1 - lane();
      is_right &= chunk(messages + message)[i] ==
                  pattern(other_end_.peer, other_end_.peer_queue, message, i);
    }
    if (lanes_where(!is_right) != 0) {
      report(TrialOutcome::Fault::wrong_data);
    }
  }

 private:
  __device__ static std::uint32_t words(std::uint32_t message) {
    return (message == 0 ? min_put_bytes : min_chunk_bytes) / sizeof(std::uint64_t);
  }

  // The memory may still hold the trial of an earlier team.
  __device__ std::uint64_t pattern(Rank sender, std::uint64_t queue, std::uint64_t message,
                                   std::uint64_t word) const {
    return params_.team_key ^ (std::uint64_t{sender} << 48 | queue << 32 | message << 31 | word);
  }

  __device__ std::uint64_t offset(std::uint64_t queue, std::uint32_t index) const {
    return (queue * chunks_per_queue + index) * params_.queues.chunk_bytes;
  }

  __device__ std::uint64_t* chunk(std::uint32_t index) const {
    return reinterpret_cast<std::uint64_t*>(params_.queues.queue_memory + offset(queue_, index));
  }

  // Two ranks may share a queue in each direction. All ranks have as many send queues.
  __device__ std::uint32_t signal_of(std::uint32_t senders_queue) const {
    return 2 * rings_per_queue + (senders_queue < params_.queues.relay_map.send_queues() ? 0 : 1);
  }

  __device__ bool await_signal(std::uint32_t message, std::uint64_t since) const {
    while (channel_.signal_total(signal_of(other_end_.peer_queue)) <= message) {
      if (channel_.status() != UCC_OK || has_passed(since, params_.timeout_ns)) {
        return false;
      }
    }
    return true;
  }

  __device__ void report(TrialOutcome::Fault fault) const {
    if (lane() == 0) {
      as_volatile(*reinterpret_cast<std::uint32_t*>(params_.outcome)) =
          std::bit_cast<std::uint32_t>(TrialOutcome{fault, other_end_.peer});
    }
  }

  const TrialParams& params_;
  std::uint32_t queue_;
  QueueEndpoint other_end_;
  device::Channel channel_;
};

__global__ __launch_bounds__(copy_threads) void trial(const __grid_constant__ TrialParams params) {
  const std::uint64_t since = ptx::nanoseconds();
  const std::uint32_t queues = params.queues.relay_map.queues();
  const auto is_masked = [&](std::uint32_t queue) {
    const std::uint64_t* masked_from = params.queues.masked_from;
    return masked_from != nullptr &&
           masked_from[queue % params.queues.relay_map.send_queues()] != 0;
  };
  for (std::uint32_t message = 0; message < QueueTrial::messages; ++message) {
    for (std::uint32_t queue = warp_in_block(); queue < queues; queue += copy_warps) {
      if (!is_masked(queue)) {
        QueueTrial(params, queue).send(message);
      }
    }
    for (std::uint32_t queue = warp_in_block(); queue < queues; queue += copy_warps) {
      if (!is_masked(queue)) {
        QueueTrial(params, queue).check(message, since);
      }
    }
  }
}

}  // namespace

Kernel<TrialParams> trial_kernel() { return {reinterpret_cast<const void*>(trial)}; }

}  // namespace stretto::gpu
