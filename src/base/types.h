// The vocabulary that every layer shares.
#pragma once

#include <cstddef>
#include <cstdint>
#include <limits>
#include <span>

// Marks what components may call. The rest of libucc is hidden.
#define STRETTO_EXPORT __attribute__((visibility("default")))

namespace stretto {

using Rank = std::uint32_t;
using Bytes = std::span<std::byte>;
using ConstBytes = std::span<const std::byte>;

inline constexpr std::uint64_t unlimited = std::numeric_limits<std::uint64_t>::max();
inline constexpr std::size_t cache_line = 64;
inline constexpr std::size_t kib = 1024;
inline constexpr std::size_t mib = 1024 * kib;

constexpr std::uint64_t divide_up(std::uint64_t value, std::uint64_t divisor) {
  return (value + divisor - 1) / divisor;
}

constexpr std::uint64_t round_up(std::uint64_t value, std::uint64_t multiple) {
  return divide_up(value, multiple) * multiple;
}

template <class T>
auto bytes_of(T& value) {
  if constexpr (std::is_const_v<T>) {
    return ConstBytes(reinterpret_cast<const std::byte*>(&value), sizeof value);
  } else {
    return Bytes(reinterpret_cast<std::byte*>(&value), sizeof value);
  }
}

// A base that forbids copying and moving, for objects that others point at.
struct NonMovable {
  NonMovable() = default;
  NonMovable(const NonMovable&) = delete;
  NonMovable& operator=(const NonMovable&) = delete;
};

}  // namespace stretto
