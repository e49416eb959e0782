#pragma once

#include <array>
#include <string_view>

#include "base/types.h"

namespace stretto {

// The values are those of ucc_memory_type_t.
enum class MemoryKind : std::uint8_t { host, cuda, cuda_managed, rocm, rocm_managed };

inline constexpr auto memory_kind_names =
    std::to_array<std::string_view>({"host", "cuda", "cuda_managed", "rocm", "rocm_managed"});
inline constexpr std::size_t memory_kind_count = memory_kind_names.size();

constexpr std::string_view name_of(MemoryKind kind) {
  return memory_kind_names[static_cast<std::size_t>(kind)];
}

// A set with a bit per kind.
using MemoryKinds = std::uint32_t;

constexpr MemoryKinds only(MemoryKind kind) { return 1U << static_cast<unsigned>(kind); }

}  // namespace stretto
