// The protocol of one call: a handshake with every rank, any number of barriers, and the end.
//
// A rank sends its handshake once all earlier work on its stream is complete and visible, except
// perhaps a plan. So a handshake says that the rank's buffers are ready, and that it no longer uses
// any window.
#pragma once

#include "components/tl/cuda/device/handshake.cuh"
#include "components/tl/cuda/device/membership.cuh"
#include "components/tl/cuda/device/wait.cuh"
#include "components/tl/cuda/device/warp.cuh"

namespace stretto::gpu {

// One block's state during a call, with its handshake, barriers and failure checks. The whole block
// calls every method, unless a comment says otherwise. After one returns false, the kernel must
// return.
class KernelContext {
 public:
  // `peer_infos` is shared memory with room for every rank. A kernel may start before the previous
  // one has ended, so it touches no global memory before this.
  __device__ KernelContext(const DeviceCommunicator& dev_comm, PeerInfo* peer_infos)
      : dev_comm_(dev_comm), peer_infos_(peer_infos) {
    const SignalPad& pad = own_pad();
    if (!dev_comm.overlaps_plan) {
      ptx::await_previous_kernel();
    }
    epoch_ = {as_volatile(pad.epoch.calls), as_volatile(pad.epoch.barriers)};
    healthy_ = pad.failure == 0;
  }

  __device__ SignalPad& own_pad() const { return dev_comm_.signal_pad(dev_comm_.rank); }
  __device__ const PeerInfo& peer_info(Rank rank) const { return peer_infos_[rank]; }
  __device__ bool is_masked(Rank rank) const {
    return dev_comm_.masks && peer_infos_[rank].blocks == 0;
  }
  __device__ bool healthy() const { return healthy_; }
  __device__ std::uint64_t calls() const { return epoch_.calls; }
  __device__ std::uint32_t plan_id() const { return plan_id_; }
  __device__ std::uint64_t barriers() const { return epoch_.barriers; }
  __device__ std::uint32_t packet_set() const { return epoch_.calls % packet_sets; }

  // Call it before the handshake, which then also checks that ranks use the same run of a plan.
  __device__ void set_plan_id(std::uint32_t id) { plan_id_ = id; }

  // Call it before receiving handshakes, in a kernel that may write to its peers' buffers. A warp
  // does it that is idle then, if the call is short.
  __device__ void begin_writing() {
    if (threadIdx.x == blockDim.x / 4) {
      healthy_ = healthy_ && gpu::begin_writing(dev_comm_, epoch_.calls);
    }
  }

  // Call it at the end of that kernel. Every path there has passed a barrier since its last such
  // write.
  __device__ void end_writing() const {
    if (threadIdx.x == 0) {
      gpu::end_writing(dev_comm_);
    }
  }

  __device__ void fail(Cause cause, Rank culprit) {
    fail_call(dev_comm_, cause, culprit);
    healthy_ = false;
  }

  // Single threads call these two. `sync_ok` then tells whether every receive succeeded.
  __device__ void send(PacketSlot& location, std::uint64_t payload) const {
    if (healthy_) {
      link_delay::with_flag(dev_comm_, &location, link_delay::of_packets(epoch_.calls));
      ptx::store_packet(location, {payload, epoch_.calls + 1});
    }
  }

  __device__ bool is_of_this_call(Packet packet) const { return packet.call == epoch_.calls + 1; }

  // Unless it `acquires`, the packet says nothing about the sender's other writes.
  template <bool acquires = true>
  __device__ std::uint64_t receive(Rank from, const PacketSlot& location) {
    if ((absent_ >> from & 1) != 0) {
      return 0;
    }
    Packet packet{};
    healthy_ = healthy_ && await(dev_comm_, from, [&] {
                 packet =
                     acquires ? ptx::load_packet(location) : ptx::load_packet_relaxed(location);
                 return is_of_this_call(packet);
               });
    link_delay::after_flag(dev_comm_, from, link_delay::of_packets(epoch_.calls));
    return packet.payload;
  }

  __device__ bool sync_ok() const {
    const bool ok = __syncthreads_and(healthy_) != 0;
    if (!ok && threadIdx.x == 0) {
      fail_call(dev_comm_, Cause::aborted, dev_comm_.rank);
    }
    return ok;
  }

  // As `sync_ok`, for a block that goes on to TMA copies.
  __device__ bool sync_ok_and_fence() const {
    const bool ok = sync_ok();
    ptx::fence_global_proxy();
    return ok;
  }

  template <class PeerArgs>
  __device__ void send_handshake(OutgoingHandshake<PeerArgs> outgoing) const {
    if (!sends_handshakes()) {
      return;
    }
    outgoing.self.signature = signature();
    outgoing.self.blocks = gridDim.x;
    outgoing.for_each_peer(dev_comm_, [&](Rank peer, const PeerArgs& args) {
      constexpr std::uint32_t count = Handshake<PeerArgs>::word_count;
      const auto words = std::bit_cast<std::array<std::uint64_t, count>>(args);
      PacketSlot* packets = dev_comm_.signal_pad(peer).handshakes[packet_set()][dev_comm_.rank];
      send(packets[0], std::bit_cast<std::uint64_t>(outgoing.self));
#pragma unroll
      for (std::uint32_t word = 0; word < count; ++word) {
        send(packets[1 + word], words[word]);
      }
    });
  }

  template <class PeerArgs>
    requires(PeerArgs::pointers == 0)
  __device__ void send_handshake(const Handshake<PeerArgs>& handshake) const {
    send_handshake(OutgoingHandshake<PeerArgs>{{.visible = 1}, {handshake.args, handshake.args}});
  }

  // Replaces the handshake in a call with no peer arguments and no barrier. One block calls it.
  __device__ void exchange_signatures(std::uint32_t history_hash) {
    const Rank peer = blockDim.x - 1 - threadIdx.x;
    if (peer >= dev_comm_.ranks) {
      return;
    }
    send(dev_comm_.signal_pad(peer).handshakes[packet_set()][dev_comm_.rank][0],
         std::uint64_t{history_hash} << 32 | signature());
    const std::uint64_t received = receive(peer, own_pad().handshakes[packet_set()][peer][0]);
    check(peer, {.signature = static_cast<std::uint32_t>(received)});
    compare_history_hashes(peer, history_hash, received >> 32);
  }

  // A single thread calls it. A hash of zero is not compared.
  __device__ void compare_history_hashes(Rank peer, std::uint32_t own, std::uint32_t received) {
    if (healthy_ && own != received && own != 0 && received != 0) [[unlikely]] {
      fail(Cause::earlier_mismatch, peer);
    }
  }

  // Fills `peer_args`, which is shared memory, with addresses that are valid in this process. They
  // may be read after `sync_ok_and_fence`. The lowest numbers of `thread` do the work.
  template <class PeerArgs>
  __device__ void receive_handshakes(const Handshake<PeerArgs>& handshake, PeerArgs* peer_args,
                                     std::uint32_t thread = threadIdx.x) {
    if (dev_comm_.masks) [[unlikely]] {
      absent_ = vote_mask(dev_comm_, epoch_.calls);
      healthy_ = healthy_ && has_no_failure(dev_comm_);
    }
    constexpr std::uint32_t words = 1 + Handshake<PeerArgs>::word_count;
#pragma unroll 1
    for (std::uint32_t i = thread; i < dev_comm_.ranks * words; i += blockDim.x) {
      const Rank peer = i / words;
      const std::uint32_t word = i % words;
      std::uint64_t value = receive(peer, own_pad().handshakes[packet_set()][peer][word]);
      if (word == 0) {
        admit(peer, std::bit_cast<PeerInfo>(value));
        continue;
      }
      if (peer == dev_comm_.rank) {
        value = reinterpret_cast<const std::uint64_t*>(&handshake.args)[word - 1];
      } else if (word <= PeerArgs::pointers && (value & in_arena) != 0) {
        value += reinterpret_cast<std::uintptr_t>(dev_comm_.arena(peer)) - in_arena;
      }
      reinterpret_cast<std::uint64_t*>(&peer_args[peer])[word - 1] = value;
    }
  }

  // A warp makes these two calls.
  template <class Test>
  __device__ bool all_peers(Test test) const {
    bool passed = true;
#pragma unroll 1
    for (Rank peer = lane(); peer < dev_comm_.ranks; peer += warp_size) {
      passed = passed && test(peer_infos_[peer]);
    }
    return lanes_where(passed) == all_lanes;
  }

  __device__ bool all_visible() const {
    return all_peers([](const PeerInfo& rank) { return rank.visible != 0; });
  }

  __device__ bool all_allow_direct() const {
    return all_peers([](const PeerInfo& rank) { return rank.allows_direct != 0; });
  }

  // Publishes what this block has written to all ranks.
  __device__ void arrive() { arrive_at(0, dev_comm_.ranks); }

  // Replaces `arrive` where a block only says that it has finished loading from its peers. It has
  // used those values, so no fence is needed.
  __device__ void arrive_after_loads() {
    ++epoch_.barriers;
    __syncthreads();
    if (threadIdx.x < dev_comm_.ranks) {
      note_arrival_at(threadIdx.x);
      ptx::store_relaxed(arrival_at(threadIdx.x), epoch_.barriers);
    }
    // A rank that has failed may have reused its buffers during those loads.
    if (threadIdx.x == blockDim.x - 1 && !has_no_failure(dev_comm_)) {
      fail(Cause::aborted, dev_comm_.rank);
    }
  }

  __device__ bool await_all() {
#pragma unroll 1
    for (Rank peer = warp_in_block(); healthy_ && peer < dev_comm_.ranks;
         peer += warps_in_block()) {
      if (!await_arrivals(dev_comm_, peer, peer_infos_[peer].blocks, epoch_.barriers))
          [[unlikely]] {
        healthy_ = has_no_failure(dev_comm_);
        peer_infos_[peer].blocks = 0;
      }
    }
    return sync_ok_and_fence();
  }

  __device__ bool await_own_blocks() {
    if (healthy_ && warp_in_block() == 0) {
      healthy_ = await_arrivals(dev_comm_, dev_comm_.rank, gridDim.x, epoch_.barriers);
    }
    return sync_ok_and_fence();
  }

  // A barrier among this rank's blocks.
  __device__ bool local_barrier() {
    arrive_at(dev_comm_.rank, 1);
    return await_own_blocks();
  }

  // Advances the epoch. Block 0 must have waited for the others at least once, or one might not
  // have read the epoch yet.
  __device__ void end() const {
    if (blockIdx.x == 0 && threadIdx.x == 0) {
      own_pad().epoch = {epoch_.calls + 1, epoch_.barriers};
    }
  }

  // True for one thread of the last block to get here. Call it once the block has synchronised.
  __device__ bool is_last_block() const {
    return threadIdx.x == 0 && gpu::is_last_block(own_pad().finished_blocks, gridDim.x);
  }

  // Replaces `end` where no block waits for the others, and nothing but the stream for the kernel.
  // Call it once the block has synchronised.
  __device__ void end_in_last_block() const {
    if (threadIdx.x == blockDim.x - 1 && counts_last(own_pad().finished_blocks, gridDim.x)) {
      end_with(0);
    }
  }

  // Replaces `end`. One thread calls it, after all blocks have published their writes. A captured
  // call has no completion id, since no request waits for it.
  __device__ void end_with(std::uint64_t completion_id) const {
    own_pad().epoch = {epoch_.calls + 1, epoch_.barriers};
    if (completion_id != 0) {
      as_volatile(dev_comm_.status->completion_counter) = completion_id;
    }
  }

  // A rank that has failed may have reused its buffers while this one was loading from them, so its
  // earlier arrival does not prove success.
  __device__ void end_unless_failed(std::uint64_t completion_id) const {
    if (has_no_failure(dev_comm_)) {
      end_with(completion_id);
    } else {
      fail_call(dev_comm_, Cause::aborted, dev_comm_.rank);
    }
  }

  // Replaces `local_barrier` and `end` in a grid of one block, once its threads have synchronised.
  // It advances the epoch now, so that the next call can start its handshake while this one runs.
  __device__ void allow_overlap() const {
    if (threadIdx.x == blockDim.x - 1) {
      own_pad().epoch = {epoch_.calls + 1, epoch_.barriers + 1};
      __threadfence();
      ptx::allow_next_kernel();
    }
  }

  // A single thread waits for something that `peer` writes. `sync_ok` then tells whether it has
  // succeeded.
  template <class Ready>
  __device__ void await_peer(Rank peer, Ready ready) {
    healthy_ = healthy_ && await(dev_comm_, peer, ready);
  }

  // Whether `peer` has begun the call that would advance the epoch next.
  __device__ bool has_handshake_of(Rank peer) const {
    return is_of_this_call(ptx::load_packet(own_pad().handshakes[packet_set()][peer][0]));
  }

 private:
  __device__ std::uint32_t signature() const { return dev_comm_.signature + plan_id_; }

  __device__ void admit(Rank peer, PeerInfo peer_info) {
    if ((absent_ >> peer & 1) != 0) [[unlikely]] {
      peer_info = {.signature = signature(), .blocks = 0, .visible = 1, .allows_direct = 1};
    }
    peer_infos_[peer] = peer_info;
    check(peer, peer_info);
  }

  __device__ void check(Rank peer, PeerInfo peer_info) {
    if (healthy_ && peer_info.signature != signature()) [[unlikely]] {
      fail(Cause::mismatch, peer);
    }
  }

  __device__ void arrive_at(Rank first, Rank count) {
    ++epoch_.barriers;
    ptx::fence_global_proxy();
    __syncthreads();
    if (threadIdx.x < count) {
      note_arrival_at(first + threadIdx.x);
      ptx::store_release(arrival_at(first + threadIdx.x), epoch_.barriers);
    }
  }

  __device__ void note_arrival_at(Rank peer) const {
    link_delay::with_flag(dev_comm_, &arrival_at(peer), link_delay::of_barrier(epoch_.barriers));
  }

  __device__ std::uint64_t& arrival_at(Rank peer) const {
    return dev_comm_.signal_pad(peer).arrivals[dev_comm_.rank][blockIdx.x];
  }

  const DeviceCommunicator& dev_comm_;
  PeerInfo* peer_infos_;
  Epoch epoch_;
  RankSet absent_ = 0;  // At the start of the call. Their packets read as zero.
  std::uint32_t plan_id_ = 0;
  bool healthy_;
};

}  // namespace stretto::gpu
