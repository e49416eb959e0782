// One call, as a block sees it: a greeting from every rank, any number of barriers, and the end.
//
// A rank greets once all earlier work on its stream is complete and visible, except perhaps a plan.
// So a greeting says that the rank's buffers are ready, and that it no longer uses any window.
#pragma once

#include "components/tl/cuda/kernels/roll_call.cuh"
#include "components/tl/cuda/kernels/wait.cuh"
#include "components/tl/cuda/kernels/warp.cuh"

namespace stretto::gpu {

// The whole block makes every call. After one that returns false, the kernel must return.
class Session {
 public:
  // `attendees` is shared memory with room for every rank.
  __device__ Session(const Fabric& fabric, Attendee* attendees)
      : fabric_(fabric),
        attendees_(attendees),
        clock_{fresh(inbox().clock.calls), fresh(inbox().clock.barriers)},
        advertised_slabs_(inbox().advertised.slabs),
        healthy_(inbox().failure == 0) {}

  __device__ Mailbox& inbox() const { return fabric_.mailbox(fabric_.rank); }
  __device__ const Attendee& attendee(Rank rank) const { return attendees_[rank]; }
  __device__ bool is_masked(Rank rank) const {
    return fabric_.masks && attendees_[rank].blocks == 0;
  }
  __device__ bool healthy() const { return healthy_; }
  __device__ std::uint64_t advertised_slabs() const { return advertised_slabs_; }
  __device__ std::uint64_t calls() const { return clock_.calls; }
  __device__ std::uint32_t plan_id() const { return plan_id_; }
  __device__ std::uint64_t barriers() const { return clock_.barriers; }
  __device__ std::uint32_t packet_set() const { return clock_.calls % packet_sets; }

  // Before greeting. Ranks must then also agree on the run of a plan that the call follows.
  __device__ void follow_plan(std::uint32_t id) { plan_id_ = id; }

  // Before hearing, in a kernel that may write to its peers' buffers. The last warp has time for
  // it.
  __device__ void begin_writing() {
    if (threadIdx.x == blockDim.x - 1) {
      healthy_ = healthy_ && gpu::begin_writing(fabric_, clock_.calls);
    }
  }

  // At the end of that kernel. Every path to it has passed a barrier since its last such write.
  __device__ void end_writing() const {
    if (threadIdx.x == 0) {
      gpu::end_writing(fabric_);
    }
  }

  __device__ void fail(Cause cause, Rank culprit) {
    give_up(fabric_, cause, culprit);
    healthy_ = false;
  }

  // These two are for single threads. `all_well` then tells whether every receive succeeded.
  __device__ void send(Packet& place, std::uint64_t payload) const {
    if (healthy_) {
      ptx::store_packet(place, {payload, clock_.calls + 1});
    }
  }

  __device__ std::uint64_t receive(Rank from, const Packet& place) {
    if ((absent_ >> from & 1) != 0) {
      return 0;
    }
    Packet packet{};
    healthy_ = healthy_ && await(fabric_, from, [&] {
                 packet = ptx::load_packet(place);
                 return packet.call == clock_.calls + 1;
               });
    return packet.payload;
  }

  __device__ bool all_agree() const {
    const bool well = __syncthreads_and(healthy_) != 0;
    if (!well && threadIdx.x == 0) {
      give_up(fabric_, Cause::aborted, fabric_.rank);
    }
    return well;
  }

  // The same for a block that goes on to bulk copies.
  __device__ bool all_well() const {
    const bool well = all_agree();
    ptx::fence_global_proxy();
    return well;
  }

  template <class Port>
  __device__ void greet(const Offer<Port>& offer) const {
    if (blockIdx.x != 0) {
      return;
    }
    // The host may advertise more at any time, so one thread decides for all peers.
    const bool visible = from_lane(0, offer.needed_slabs <= advertised_slabs_ ? 1 : 0) != 0;
    const Attendee self{signature(), static_cast<std::uint16_t>(gridDim.x), visible};
    const std::uint32_t word = warp_in_block();
#pragma unroll 1
    for (Rank peer = lane(); word <= offer.word_count && peer < fabric_.ranks; peer += warp_size) {
      send(fabric_.mailbox(peer).greetings[packet_set()][fabric_.rank][word],
           word == 0 ? std::bit_cast<std::uint64_t>(self) : offer.words[word - 1]);
    }
  }

  // In place of `greet`, where each peer is told something else. For a single thread.
  template <class Port>
  __device__ void greet_one(Rank peer, bool visible, bool accepts, bool has_whole_window,
                            const Port& port) const {
    const Attendee self{fabric_.signature, static_cast<std::uint16_t>(gridDim.x), visible, accepts,
                        has_whole_window};
    Packet* places = fabric_.mailbox(peer).greetings[packet_set()][fabric_.rank];
    send(places[0], std::bit_cast<std::uint64_t>(self));
    for (std::uint32_t word = 0; word < Offer<Port>::word_count; ++word) {
      send(places[1 + word], reinterpret_cast<const std::uint64_t*>(&port)[word]);
    }
  }

  // In place of greeting and hearing, for a call with no port and no barrier. One block makes it.
  __device__ void exchange_signatures(std::uint32_t history_hash) {
    const Rank peer = blockDim.x - 1 - threadIdx.x;
    if (peer >= fabric_.ranks) {
      return;
    }
    send(fabric_.mailbox(peer).greetings[packet_set()][fabric_.rank][0],
         std::uint64_t{history_hash} << 32 | fabric_.signature);
    const std::uint64_t heard = receive(peer, inbox().greetings[packet_set()][peer][0]);
    check(peer, {.signature = static_cast<std::uint32_t>(heard)});
    compare_history_hashes(peer, history_hash, heard >> 32);
  }

  // For a single thread. A rank that says zero vouches for no earlier call.
  __device__ void compare_history_hashes(Rank peer, std::uint32_t own, std::uint32_t heard) {
    if (healthy_ && own != heard && own != 0 && heard != 0) [[unlikely]] {
      fail(Cause::earlier_mismatch, peer);
    }
  }

  // Fills `ports`, which is shared memory, with addresses that hold in this process. They may be
  // read after `all_well`.
  template <class Port>
  __device__ void hear_greetings(const Offer<Port>& offer, Port* ports) {
    if (fabric_.masks) [[unlikely]] {
      absent_ = call_roll(fabric_, clock_.calls);
      healthy_ = healthy_ && goes_on(fabric_);
    }
    constexpr std::uint32_t words = 1 + Offer<Port>::word_count;
#pragma unroll 1
    for (std::uint32_t i = threadIdx.x; i < fabric_.ranks * words; i += blockDim.x) {
      const Rank peer = i / words;
      const std::uint32_t word = i % words;
      std::uint64_t value = receive(peer, inbox().greetings[packet_set()][peer][word]);
      if (word == 0) {
        admit(peer, std::bit_cast<Attendee>(value));
        continue;
      }
      if (peer == fabric_.rank) {
        value = reinterpret_cast<const std::uint64_t*>(&offer.port)[word - 1];
      } else if (word <= Port::pointers && value != 0) {
        value += reinterpret_cast<std::uintptr_t>(fabric_.arena(peer));
      }
      reinterpret_cast<std::uint64_t*>(&ports[peer])[word - 1] = value;
    }
  }

  // A warp makes these two calls.
  template <class Test>
  __device__ bool all_attendees(Test test) const {
    bool passed = true;
#pragma unroll 1
    for (Rank peer = lane(); peer < fabric_.ranks; peer += warp_size) {
      passed = passed && test(attendees_[peer]);
    }
    return lanes_where(passed) == all_lanes;
  }

  __device__ bool all_visible() const {
    return all_attendees([](const Attendee& rank) { return rank.visible != 0; });
  }

  // Publishes what this block has written to all ranks.
  __device__ void arrive() { arrive_at(0, fabric_.ranks); }

  __device__ bool await_all() {
#pragma unroll 1
    for (Rank peer = warp_in_block(); healthy_ && peer < fabric_.ranks; peer += warps_in_block()) {
      if (!await_arrivals(fabric_, peer, attendees_[peer].blocks, clock_.barriers)) [[unlikely]] {
        healthy_ = goes_on(fabric_);
        attendees_[peer].blocks = 0;
      }
    }
    return all_well();
  }

  __device__ bool await_own_blocks() {
    if (healthy_ && warp_in_block() == 0) {
      healthy_ = await_arrivals(fabric_, fabric_.rank, gridDim.x, clock_.barriers);
    }
    return all_well();
  }

  // A barrier among this rank's blocks.
  __device__ bool local_barrier() {
    arrive_at(fabric_.rank, 1);
    return await_own_blocks();
  }

  // Block 0 must have awaited the others at least once, or one might not have read the clock yet.
  __device__ void end() const {
    if (blockIdx.x == 0 && threadIdx.x == 0) {
      inbox().clock = {clock_.calls + 1, clock_.barriers};
    }
  }

  // True for one thread of the last block to get here. Call it once the block has synchronised.
  __device__ bool is_last_block() const {
    return threadIdx.x == 0 && gpu::is_last_block(inbox().finished_blocks, gridDim.x);
  }

  // In place of `end`, for one thread, once all blocks have published their writes. A captured call
  // has no ticket, since no request waits for it.
  __device__ void end_with(std::uint64_t ticket) const {
    inbox().clock = {clock_.calls + 1, clock_.barriers};
    if (ticket != 0) {
      fresh(fabric_.status->finished_ticket) = ticket;
    }
  }

  // A rank that has failed may have taken its buffers back while this one was loading from them, so
  // its earlier arrival does not make the call good.
  __device__ void end_unless_failed(std::uint64_t ticket) const {
    if (goes_on(fabric_)) {
      end_with(ticket);
    } else {
      give_up(fabric_, Cause::aborted, fabric_.rank);
    }
  }

  // For a lone block, in place of `local_barrier` and `end`, once its threads have synchronised.
  // It moves the clock on now, so that the next call can greet while this one runs.
  __device__ void make_way() const {
    if (threadIdx.x == blockDim.x - 1) {
      inbox().clock = {clock_.calls + 1, clock_.barriers + 1};
      __threadfence();
      ptx::allow_next_kernel();
    }
  }

  // In that next call. `all_well` then tells whether the earlier one succeeded.
  __device__ void await_earlier_call() {
    ptx::await_previous_kernel();
    healthy_ = fresh(inbox().failure) == 0;
  }

 private:
  __device__ std::uint32_t signature() const { return fabric_.signature + plan_id_; }

  __device__ void admit(Rank peer, Attendee attendee) {
    if ((absent_ >> peer & 1) != 0) [[unlikely]] {
      attendee = {.signature = signature(), .blocks = 0, .visible = 1};
    }
    attendees_[peer] = attendee;
    check(peer, attendee);
  }

  __device__ void check(Rank peer, Attendee attendee) {
    if (healthy_ && attendee.signature != signature()) [[unlikely]] {
      fail(Cause::mismatch, peer);
    }
  }

  __device__ void arrive_at(Rank first, Rank count) {
    ++clock_.barriers;
    ptx::fence_global_proxy();
    __syncthreads();
    if (threadIdx.x < count) {
      ptx::store_release(fabric_.mailbox(first + threadIdx.x).arrivals[fabric_.rank][blockIdx.x],
                         clock_.barriers);
    }
  }

  const Fabric& fabric_;
  Attendee* attendees_;
  Clock clock_;
  std::uint64_t advertised_slabs_;
  RankSet absent_ = 0;  // At the start of the call. They say zero to everything.
  std::uint32_t plan_id_ = 0;
  bool healthy_;
};

}  // namespace stretto::gpu
