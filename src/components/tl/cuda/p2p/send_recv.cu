// The send and receive kernel. A message is split into chunks, which pass through a ring of slots
// in the receiver's arena. A pair's chunk numbers never reset, and a block handles its chunks in
// rising order, so the two ranks may differ in their grids.
#include "components/tl/cuda/device/tile.cuh"
#include "components/tl/cuda/device/wait.cuh"
#include "components/tl/cuda/p2p/send_recv.h"

namespace stretto::gpu {
namespace {

// One block's part of a batch of sends and receives.
class SendRecv {
 public:
  __device__ explicit SendRecv(const SendRecvParams& params) : params_(params) {}

  __device__ void run() {
    const std::uint32_t block_group = blockIdx.x / params_.blocks_per_group;
    RingEnd* end = nullptr;
    for (std::uint32_t i = 0; i < params_.count; ++i) {
      const Message& message = params_.messages[i];
      if (message.block_group != block_group) {
        continue;
      }
      if (end == nullptr) {
        end = &own_state(message).ends[message.outgoing ? 0 : 1];
        first_chunk_ = as_volatile(end->chunks);
      }
      if (!move(message)) {
        return;
      }
    }
    __syncthreads();
    if (threadIdx.x == 0 && is_last_block(end->finished_blocks, params_.blocks_per_group)) {
      end->chunks = first_chunk_;
    }
  }

 private:
  __device__ RingState& own_state(const Message& message) const {
    return dev_comm_.signal_pad(dev_comm_.rank).rings[message.peer];
  }
  __device__ RingState& peer_state(const Message& message) const {
    return dev_comm_.signal_pad(message.peer).rings[dev_comm_.rank];
  }
  __device__ std::byte* slot_data(Rank from, Rank to, std::uint32_t slot) const {
    return dev_comm_.arena(to) + params_.rings_offset +
           std::uint64_t{from * ring_slots + slot} * params_.slot_bytes;
  }

  __device__ bool move(const Message& message) {
    const std::uint64_t chunks = divide_up(message.bytes, params_.slot_bytes);
    for (std::uint64_t i = blockIdx.x % params_.blocks_per_group; i < chunks;
         i += params_.blocks_per_group) {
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
      copy_by_block(slot_data(dev_comm_.rank, message.peer, slot), data, bytes);
    } else {
      copy_by_block(data, slot_data(message.peer, dev_comm_.rank, slot), bytes);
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
    if (as_volatile(dev_comm_.signal_pad(dev_comm_.rank).failure) != 0) {
      fail_call(dev_comm_, Cause::aborted, message.peer);
      return false;
    }
    if (message.outgoing) {
      return await(dev_comm_, message.peer,
                   [&] { return ptx::load_acquire(state.emptied[slot]) + ring_slots > chunk; });
    }
    Packet flag{};
    const bool filled = await(dev_comm_, message.peer, [&] {
      flag = ptx::load_packet(state.filled[slot]);
      return flag.call == chunk + 1;
    });
    if (filled && flag.payload != message.signature) {
      fail_call(dev_comm_, Cause::mismatch, message.peer);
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

  const SendRecvParams& params_;
  const DeviceCommunicator& dev_comm_ = params_.dev_comm;
  std::uint64_t first_chunk_ = 0;
};

// Two blocks fit an SM, since a rank's sends and receives must all run at once.
__global__ __launch_bounds__(copy_threads,
                             2) void send_recv(const __grid_constant__ SendRecvParams params) {
  SendRecv(params).run();
}

}  // namespace

Kernel<SendRecvParams> send_recv_kernel() { return {reinterpret_cast<const void*>(send_recv)}; }

}  // namespace stretto::gpu
