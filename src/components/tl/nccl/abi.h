// The types and constants of libnccl.so.2 that tl/nccl uses, so that it builds without NCCL.
#pragma once

#include <array>

namespace stretto::nccl {

using Handle = struct OpaqueCommunicator*;

struct UniqueId {
  std::array<unsigned char, 128> bytes;
};

// NOLINTBEGIN(performance-enum-size): NCCL passes them as ints.
enum class Result { success = 0, invalid_argument = 4, invalid_usage = 5, in_progress = 7 };

enum class Type { int8, uint8, int32, uint32, int64, uint64, float16, float32, float64, bfloat16 };

enum class Operator { sum, product, max, min, average };
// NOLINTEND(performance-enum-size)

}  // namespace stretto::nccl
