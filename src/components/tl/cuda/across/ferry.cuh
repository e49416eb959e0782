// The parcels of one call, as a block sees them. In each round every rank sends one through each
// exit, even if it is empty, and answers each guest's. An answer frees the parcel's place at both
// docks, and may bring data back into it.
#pragma once

#include <stretto/channel_device.hpp>

#include "components/tl/cuda/across/params.h"
#include "components/tl/cuda/kernels/session.cuh"

namespace stretto::gpu {

__device__ inline const ParcelHeader& header_of(const std::byte* parcel) {
  return *reinterpret_cast<const ParcelHeader*>(parcel);
}

// The whole block makes the calls that return a bool. After false, the kernel must return.
class Ferry {
 public:
  __device__ Ferry(const FerryParams& params, const Fabric& fabric, Session& session)
      : params_(params), geography_(params.geography), fabric_(fabric), session_(session) {}

  __device__ bool take_lane() {
    for (lane_ = 0; lane_ < ferry_lanes && params_.lanes->busy[lane_] != 0; ++lane_) {
    }
    if (lane_ == ferry_lanes) {
      session_.fail(Cause::no_lane, fabric_.rank);
      return false;
    }
    earlier_rounds_ = params_.lanes->rounds[lane_];
    return true;
  }

  __device__ void resume_lane() {
    lane_ = params_.ledger->lane;
    earlier_rounds_ = params_.lanes->rounds[lane_];
  }

  // These two are for one thread, once every block has reached a barrier.
  __device__ void hold_lane() const {
    params_.lanes->busy[lane_] = 1;
    params_.ledger->lane = lane_;
  }

  __device__ void leave_lane(std::uint32_t rounds) const {
    params_.lanes->busy[lane_] = 0;
    params_.lanes->rounds[lane_] = earlier_rounds_ + rounds;
  }

  __device__ std::byte* outgoing(std::uint32_t exit, std::uint32_t round) const {
    return params_.docks + offset(exit, round);
  }
  __device__ std::byte* incoming(std::uint32_t berth, std::uint32_t round) const {
    return params_.docks + offset(geography_.dock_of_berth(berth), round);
  }

  // These two are for single threads, which have synchronised with all that wrote the parcel.
  __device__ void send(std::uint32_t exit, std::uint32_t round, std::uint32_t tokens,
                       std::uint32_t bytes, std::uint64_t capacity = 0) {
    *reinterpret_cast<ParcelHeader*>(outgoing(exit, round)) = {signature(), tokens, capacity};
    put(exit, round, 0, bytes, parcel_signal());
  }

  __device__ void answer(std::uint32_t berth, std::uint32_t round, std::uint32_t first = 0,
                         std::uint32_t end = 0) {
    put(geography_.dock_of_berth(berth), round, first, end, answer_signal());
  }

  __device__ bool await_parcels(std::uint32_t round) {
    if (const std::uint32_t berth = threadIdx.x; berth < geography_.berths) {
      const Rank guest = geography_.docks[geography_.dock_of_berth(berth)].peer;
      if (await_signal(guest, parcel_signal(), earlier_rounds_ + round + 1) &&
          header_of(incoming(berth, round)).signature != signature()) {
        session_.fail(Cause::mismatch, far_rank(guest));
      }
    }
    return session_.all_well();
  }

  __device__ bool await_answers(std::uint32_t round) {
    return await_answer_count(earlier_rounds_ + round + 1);
  }

  // Waits until the round's outgoing parcels may be written.
  __device__ bool await_room(std::uint32_t round) {
    const std::uint64_t sent = earlier_rounds_ + round + 1;
    return sent <= lane_depth || await_answer_count(sent - lane_depth);
  }

 private:
  __device__ std::uint32_t signature() const { return params_.signature + session_.plan_id(); }
  __device__ std::uint32_t parcel_signal() const { return 2 * lane_; }
  __device__ std::uint32_t answer_signal() const { return 2 * lane_ + 1; }

  __device__ std::uint64_t offset(std::uint32_t dock, std::uint32_t round) const {
    const std::uint64_t place = lane_ * lane_depth + (earlier_rounds_ + round) % lane_depth;
    return (dock * parcels_per_dock + place) * params_.parcel_bytes;
  }

  __device__ void put(std::uint32_t dock, std::uint32_t round, std::uint32_t first,
                      std::uint32_t end, std::uint32_t signal) {
    const auto [peer, peers_dock] = geography_.docks[dock];
    const device::Channel channel(params_.channels, peer);
    if (channel.put_with_signal({0, offset(peers_dock, round) + first},
                                {0, offset(dock, round) + first}, end - first, signal) != UCC_OK) {
      session_.fail(Cause::aborted, far_rank(peer));
    }
  }

  __device__ bool await_answer_count(std::uint64_t count) {
    if (threadIdx.x < geography_.exits()) {
      await_signal(geography_.docks[threadIdx.x].peer, answer_signal(), count);
    }
    return session_.all_well();
  }

  __device__ bool await_signal(Rank peer, std::uint32_t signal, std::uint64_t count) {
    const device::Channel channel(params_.channels, peer);
    const bool arrived =
        await(fabric_, far_rank(peer), [&] { return channel.signal_total(signal) >= count; });
    if (!arrived) {
      session_.fail(Cause::aborted, far_rank(peer));
    }
    return arrived;
  }

  const FerryParams& params_;
  const Geography& geography_;
  const Fabric& fabric_;
  Session& session_;
  std::uint32_t lane_ = 0;
  std::uint64_t earlier_rounds_ = 0;
};

}  // namespace stretto::gpu
