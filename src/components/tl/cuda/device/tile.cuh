// A tile is a warp's buffer in shared memory, through which all payload moves: it is loaded once
// and may be stored many times. Aligned copies are asynchronous, so a block keeps all its tiles in
// flight.
#pragma once

#include "components/tl/cuda/device/ptx.cuh"
#include "components/tl/cuda/device/warp.cuh"

namespace stretto::gpu {

// Returns how many bytes whole words covered.
template <class Word>
__device__ std::uint32_t copy_words(std::byte* to, const std::byte* from, std::uint32_t bytes) {
  constexpr std::uint32_t in_flight = 4;
  const std::uint32_t count = bytes / sizeof(Word);
#pragma unroll 1
  for (std::uint32_t first = lane(); first < count; first += in_flight * warp_size) {
    Word words[in_flight];
#pragma unroll
    for (std::uint32_t i = 0; i < in_flight; ++i) {
      words[i] = reinterpret_cast<const Word*>(from)[std::min(first + i * warp_size, count - 1)];
    }
#pragma unroll
    for (std::uint32_t i = 0; i < in_flight; ++i) {
      if (first + i * warp_size < count) {
        reinterpret_cast<Word*>(to)[first + i * warp_size] = words[i];
      }
    }
  }
  return count * sizeof(Word);
}

// Copies with any alignment and length. It is out of line so that the fast path stays short.
__device__ __noinline__ inline void copy_by_warp(std::byte* to, const std::byte* from,
                                                 std::uint32_t bytes) {
  std::uint32_t done = 0;
  if (is_aligned(to, vector_bytes) && is_aligned(from, vector_bytes)) {
    done = copy_words<uint4>(to, from, bytes);
  } else if (is_aligned(to, sizeof(std::uint32_t)) && is_aligned(from, sizeof(std::uint32_t))) {
    done = copy_words<std::uint32_t>(to, from, bytes);
  }
  copy_words<std::uint8_t>(to + done, from + done, bytes - done);
}

// A warp's shared-memory buffer, with its loads and stores. The whole warp makes every call. Each
// lane may pass a buffer of its own, or null for none.
class Tile {
 public:
  __device__ Tile(std::byte* data, std::uint64_t* barrier, bool use_tma)
      : data_(data), barrier_(barrier), use_tma_(use_tma) {
    if (lane() == 0) {
      ptx::init_transaction_barrier(barrier_);
    }
    ptx::fence_shared_proxy();
  }

  __device__ std::byte* data() const { return data_; }

  // These tell the L2 cache that what is moved from now on will not be read again soon.
  __device__ void evict_loads_first() { evicts_loads_first_ = true; }
  __device__ void evict_stores_first() { evicts_stores_first_ = true; }

  // The tile may be written to after this.
  __device__ static void await_store_reads() {
    ptx::await_tma_store_reads();
    __syncwarp();
  }

  // `offset` is a multiple of `vector_bytes`.
  __device__ void load(const std::byte* from, std::uint32_t bytes, std::uint32_t offset = 0) {
    await_store_reads();
    const bool by_tma = suits_tma(from, bytes);
    if (by_tma) {
      for_each_page(from, bytes, [&](std::uint32_t at, std::uint32_t part) {
        if (evicts_loads_first_) {
          ptx::tma_load_evict_first(data_ + offset + at, from + at, part, barrier_);
        } else {
          ptx::tma_load(data_ + offset + at, from + at, part, barrier_);
        }
      });
    }
    for_each_lane(lanes_where(from != nullptr && !by_tma), [&](std::uint32_t owner) {
      load_by_warp(data_ + from_lane(owner, offset), from_lane(owner, from), bytes);
    });
  }

  // Loads one buffer that all lanes know.
  __device__ void fill(const std::byte* from, std::uint32_t bytes) {
    load(lane() == 0 ? from : nullptr, bytes);
  }

  // Fills the first `bytes` with zeros, and perhaps the rest of their last vector.
  __device__ void clear(std::uint32_t bytes) {
    await_store_reads();
    for (std::uint32_t at = lane() * vector_bytes; at < bytes; at += warp_size * vector_bytes) {
      *reinterpret_cast<uint4*>(data_ + at) = {};
    }
  }

  __device__ void await_loads() {
    ptx::await_async_loads();
    __syncwarp();
    if (use_tma_) {
      if (lane() == 0) {
        ptx::arrive(barrier_);
      }
      while (!ptx::has_passed(barrier_, parity_)) {
      }
      parity_ ^= 1;
    }
  }

  __device__ void store(std::byte* to, std::uint32_t bytes) {
    ptx::fence_shared_proxy();
    __syncwarp();
    const bool by_tma = suits_tma(to, bytes);
    if (by_tma) {
      for_each_page(to, bytes, [&](std::uint32_t at, std::uint32_t part) {
        if (evicts_stores_first_) {
          ptx::tma_store_evict_first(to + at, data_ + at, part);
        } else {
          ptx::tma_store(to + at, data_ + at, part);
        }
      });
    }
    ptx::commit_tma_stores();
    for_each_lane(lanes_where(to != nullptr && !by_tma),
                  [&](std::uint32_t owner) { copy_by_warp(from_lane(owner, to), data_, bytes); });
  }

  __device__ static void await_stores() { ptx::await_tma_stores(); }

 private:
  __device__ static bool is_vectors(const std::byte* location, std::uint32_t bytes) {
    return is_aligned(location, vector_bytes) && bytes % vector_bytes == 0;
  }

  // A buffer may be several mappings in a row, as PyTorch's expandable segments are, and
  // compute-sanitizer reports a TMA copy that spans two as out of bounds.
  template <class Copy>
  __device__ static void for_each_page(const std::byte* location, std::uint32_t bytes, Copy copy) {
    constexpr std::uint32_t page = 2 * mib;
    const auto start = static_cast<std::uint32_t>(reinterpret_cast<std::uintptr_t>(location));
    std::uint32_t at = 0;
#pragma unroll 1
    do {
      const std::uint32_t part = std::min(bytes - at, page - (start + at) % page);
      copy(at, part);
      at += part;
    } while (at < bytes);
  }

  __device__ bool suits_tma(const std::byte* location, std::uint32_t bytes) const {
    return use_tma_ && location != nullptr && is_vectors(location, bytes);
  }

  __device__ static void load_by_warp(std::byte* to, const std::byte* from, std::uint32_t bytes) {
    if (!is_vectors(from, bytes)) {
      copy_by_warp(to, from, bytes);
      return;
    }
#pragma unroll 1
    for (std::uint32_t at = lane() * vector_bytes; at < bytes; at += warp_size * vector_bytes) {
      ptx::load_16_async(to + at, from + at);
    }
  }

  std::byte* data_;
  std::uint64_t* barrier_;
  std::uint32_t parity_ = 0;
  bool use_tma_;
  bool evicts_loads_first_ = false;
  bool evicts_stores_first_ = false;
};

}  // namespace stretto::gpu
