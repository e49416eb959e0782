// How GPUs compare their calls, which NCCL itself never does. Each rank adds a signature to the
// call's first group, and accepts the result only if the sum is what equal calls would give.
// PackedSum has another form of it.
#pragma once

#include <cstdint>

namespace stretto {
struct Call;
}

namespace stretto::nccl {

// One rank's contribution, or the sum of all.
struct Signature {
  std::uint64_t call = 0;
  std::uint64_t counts = 0;   // A hash of each block sent, less one of each block expected.
  std::uint64_t history = 0;  // A hash of the earlier calls.
  std::uint64_t lacks_history = 0;
  // Counted on the GPU. An aborted kernel passes on what NCCL's buffers held before, and without
  // this the sum of an earlier replay would pass for the present one.
  std::uint64_t number = 0;
};

// Whether `sum` can be that of `terms` signatures of one call, of which `own` is one.
constexpr bool agrees(const Signature& own, const Signature& sum, std::uint64_t terms) {
  return sum.call == own.call * terms && sum.number == own.number * terms && sum.counts == 0 &&
         (sum.lacks_history != 0 || sum.history == own.history * terms);
}

// The part of a signature that is the same in every run.
Signature signature_of(const Call& call);

}  // namespace stretto::nccl
