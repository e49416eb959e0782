// The arithmetic of each reduction, on one pair of values. Kernels use it too.
#pragma once

#include <type_traits>

#include "base/types.h"

namespace stretto::fold {

// Strict C++ does not count the 128-bit types as integers, so std::make_unsigned would refuse them.
__extension__ using Int128 = __int128;
__extension__ using Uint128 = unsigned __int128;

// The type in which sums and products of T wrap where they would otherwise overflow.
template <class T>
constexpr auto wrapping(T value) {
  if constexpr (std::is_same_v<T, Int128>) {
    return static_cast<Uint128>(value);
  } else if constexpr (std::is_integral_v<T>) {
    return static_cast<std::make_unsigned_t<decltype(+value)>>(value);
  } else {
    return value;
  }
}

struct Operator {
  // What is done to a total before it is stored.
  static constexpr auto finish(auto total, Rank /*divisor*/) { return total; }
};

struct Sum : Operator {
  template <class T>
  static constexpr T combine(T left, T right) {
    return static_cast<T>(wrapping(left) + wrapping(right));
  }
};

struct Average : Sum {
  template <class T>
  static constexpr T finish(T total, Rank divisor) {
    using Divisor = std::conditional_t<std::is_floating_point_v<T>, T, std::int64_t>;
    return static_cast<T>(total / static_cast<Divisor>(divisor));
  }
};

struct Product : Operator {
  template <class T>
  static constexpr T combine(T left, T right) {
    return static_cast<T>(wrapping(left) * wrapping(right));
  }
};

struct Max : Operator {
  static constexpr auto combine(auto left, auto right) { return right > left ? right : left; }
};

struct Min : Operator {
  static constexpr auto combine(auto left, auto right) { return right < left ? right : left; }
};

struct Logical {
  template <class T>
  static constexpr T finish(T total, Rank /*divisor*/) {
    return total != 0;
  }
};

struct LogicalAnd : Logical {
  template <class T>
  static constexpr T combine(T left, T right) {
    return left != 0 ? right : 0;
  }
};

struct LogicalOr : Logical {
  template <class T>
  static constexpr T combine(T left, T right) {
    return left | right;
  }
};

struct LogicalXor : Logical {
  template <class T>
  static constexpr T combine(T left, T right) {
    return (left != 0) != (right != 0);
  }
};

struct BitAnd : Operator {
  static constexpr std::uint8_t combine(std::uint8_t left, std::uint8_t right) {
    return left & right;
  }
};

struct BitOr : Operator {
  static constexpr std::uint8_t combine(std::uint8_t left, std::uint8_t right) {
    return left | right;
  }
};

struct BitXor : Operator {
  static constexpr std::uint8_t combine(std::uint8_t left, std::uint8_t right) {
    return left ^ right;
  }
};

}  // namespace stretto::fold
