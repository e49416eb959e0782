// A short sum carries its signature in its own vector, which saves NCCL a second allreduce. The
// first kernel packs a copy of the input behind one element for each bit of the signature, 0 or 1.
// If all ranks have the same signature, each of those sums to zero or to the number of ranks.
#pragma once

#include "base/types.h"
#include "components/tl/nccl/signature.h"

namespace stretto::nccl {

// It is empty for any other call.
struct PackedSum {
  static constexpr std::uint32_t signature_bits = 128;
  static constexpr std::uint32_t lacks_history_bit = signature_bits - 1;
  // One block of threads copies this much in a few microseconds.
  static constexpr std::size_t max_bytes = 64 * kib;
  static constexpr std::size_t buffer_bytes = signature_bits * sizeof(std::uint64_t) + max_bytes;

  constexpr bool empty() const { return bytes == 0; }
  constexpr std::uint32_t signature_bytes() const { return signature_bits * element_bytes; }

  static constexpr bool bit_of(const Signature& own, std::uint32_t bit) {
    const std::uint64_t word = bit < 64 ? own.call + own.number : own.history;
    return bit == lacks_history_bit ? own.lacks_history != 0 : (word >> bit % 64 & 1) != 0;
  }

  // Whether `sum` is what equal calls give for that bit. `lacking` is the sum for the last bit.
  constexpr bool agrees(const Signature& own, std::uint32_t bit, std::uint64_t sum,
                        std::uint64_t lacking) const {
    return (bit >= 64 && lacking != 0) || sum == (bit_of(own, bit) ? ranks : 0);
  }

  const std::byte* input = nullptr;
  std::byte* result = nullptr;
  std::byte* buffer = nullptr;
  std::uint32_t bytes = 0;
  std::uint32_t element_bytes = 0;
  // These two numbers as elements.
  std::uint64_t one = 0;
  std::uint64_t ranks = 0;
};

// For a call that NCCL's own collective runs. All ranks pack it, or none does.
PackedSum packed_sum_of(const Call& call, std::byte* buffer);

}  // namespace stretto::nccl
