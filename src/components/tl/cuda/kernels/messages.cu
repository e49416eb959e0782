// A message is cut into chunks, which pass through a ring of slots in the receiver's arena. The
// chunks of a pair are numbered for good, and a block serves its own in rising order, so the two
// ranks may differ in their grids.
#include "components/tl/cuda/kernels/messages.h"
#include "components/tl/cuda/kernels/tile.cuh"
#include "components/tl/cuda/kernels/wait.cuh"

namespace stretto::gpu {
namespace {

class Crew {
 public:
  __device__ explicit Crew(const MessageParams& params) : params_(params) {}

  __device__ void run() {
    const std::uint32_t crew = blockIdx.x / params_.blocks_per_crew;
    RingEnd* end = nullptr;
    for (std::uint32_t i = 0; i < params_.count; ++i) {
      const Message& message = params_.messages[i];
      if (message.crew != crew) {
        continue;
      }
      if (end == nullptr) {
        end = &own_state(message).ends[message.outgoing ? 0 : 1];
        first_chunk_ = fresh(end->chunks);
      }
      if (!move(message)) {
        return;
      }
    }
    __syncthreads();
    if (threadIdx.x == 0 && is_last_block(end->finished_blocks, params_.blocks_per_crew)) {
      end->chunks = first_chunk_;
    }
  }

 private:
  __device__ RingState& own_state(const Message& message) const {
    return fabric_.mailbox(fabric_.rank).rings[message.peer];
  }
  __device__ RingState& peer_state(const Message& message) const {
    return fabric_.mailbox(message.peer).rings[fabric_.rank];
  }
  __device__ std::byte* slot_data(Rank from, Rank to, std::uint32_t slot) const {
    return fabric_.arena(to) + params_.rings_offset +
           std::uint64_t{from * ring_slots + slot} * params_.slot_bytes;
  }

  __device__ bool move(const Message& message) {
    const std::uint64_t chunks = divide_up(message.bytes, params_.slot_bytes);
    for (std::uint64_t i = blockIdx.x % params_.blocks_per_crew; i < chunks;
         i += params_.blocks_per_crew) {
      const std::uint64_t at = i * params_.slot_bytes;
      const auto bytes = std::min<std::uint64_t>(params_.slot_bytes, message.bytes - at);
      if (!move_chunk(message, first_chunk_ + i, message.data + at, bytes)) {
        return false;
      }
    }
    first_chunk_ += chunks;
    return true;
  }

  __device__ bool move_chunk(const Message& message, std::uint64_t chunk, std::byte* data,
                             std::uint32_t bytes) const {
    if (__syncthreads_and(threadIdx.x != 0 || await_slot(message, chunk)) == 0) {
      return false;
    }
    const std::uint32_t slot = chunk % ring_slots;
    if (message.outgoing) {
      copy_by_block(slot_data(fabric_.rank, message.peer, slot), data, bytes);
    } else {
      copy_by_block(data, slot_data(message.peer, fabric_.rank, slot), bytes);
    }
    __syncthreads();
    if (threadIdx.x == 0 && message.outgoing) {
      __threadfence_system();
      ptx::store_packet(peer_state(message).filled[slot], {message.signature, chunk + 1});
    } else if (threadIdx.x == 0) {
      ptx::store_release(peer_state(message).emptied[slot], chunk + 1);
    }
    return true;
  }

  __device__ bool await_slot(const Message& message, std::uint64_t chunk) const {
    const RingState& state = own_state(message);
    const std::uint32_t slot = chunk % ring_slots;
    if (fresh(fabric_.mailbox(fabric_.rank).failure) != 0) {
      give_up(fabric_, Cause::aborted, message.peer);
      return false;
    }
    if (message.outgoing) {
      return await(fabric_, message.peer,
                   [&] { return ptx::load_acquire(state.emptied[slot]) + ring_slots > chunk; });
    }
    Packet label{};
    const bool filled = await(fabric_, message.peer, [&] {
      label = ptx::load_packet(state.filled[slot]);
      return label.call == chunk + 1;
    });
    if (filled && label.payload != message.signature) {
      give_up(fabric_, Cause::mismatch, message.peer);
      return false;
    }
    return filled;
  }

  __device__ static void copy_by_block(std::byte* to, const std::byte* from, std::uint32_t bytes) {
    const std::uint32_t share = pieces_in(bytes, warps_in_block() * line_bytes) * line_bytes;
    const std::uint32_t at = warp_in_block() * share;
    if (at < bytes) {
      copy_by_warp(to + at, from + at, std::min(share, bytes - at));
    }
  }

  const MessageParams& params_;
  const Fabric& fabric_ = params_.fabric;
  std::uint64_t first_chunk_ = 0;
};

// Two blocks fit an SM, since a rank's sends and receives must all run at once.
__global__ __launch_bounds__(mover_threads,
                             2) void move_messages(const __grid_constant__ MessageParams params) {
  Crew(params).run();
}

}  // namespace

Kernel<MessageParams> message_kernel() { return {reinterpret_cast<const void*>(move_messages)}; }

}  // namespace stretto::gpu
