// A token as the dispatch and combine kernels hold it.
#pragma once

#include "components/tl/cuda/device/warp.cuh"
#include "components/tl/cuda/ep/route_table.h"

namespace stretto::gpu {

// One top-k slot of a token, held by one lane.
struct Slot : SlotRecord {
  Rank rank;      // `max_ranks` if it has no expert, or `max_team_ranks` between nodes.
  bool live;      // It has one, on a rank that is not masked.
  bool leads;     // It is the token's first slot on that rank.
  bool owns_row;  // By rank, slots share the row of the one that leads.
  bool direct;
};

// One token's rows, records and items in a window or a chunk.
struct BufferedToken {
  __device__ std::byte* row(std::uint32_t position) const { return rows + position * row_stride; }

  std::byte* rows;
  std::uint32_t row_stride;
  SlotRecord* records;
  std::uint32_t* items;
};

// A warp's count of the bytes of this rank's tokens that go to or come from other ranks.
class RemoteBytes {
 public:
  // Adds `bytes` for each lane that `crosses`.
  __device__ void count(bool crosses, std::uint64_t bytes) {
    total_ += bytes * __popc(lanes_where(crosses));
  }

  __device__ void save(const RouteTable& table) const {
    if (lane() == 0) {
      table.remote_bytes[warp_in_grid()] = total_;
    }
  }

 private:
  std::uint64_t total_ = 0;
};

}  // namespace stretto::gpu
