// The arithmetic of each reduction, on one pair of values. Kernels use it too.
#pragma once

#include <type_traits>

#include "base/types.h"

namespace stretto::arithmetic {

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

// The base of the reduction operators.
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

// The average of floating-point numbers.
struct Average : Sum {
  template <class T>
  static constexpr T finish(T total, Rank divisor) {
    return total / static_cast<T>(divisor);
  }
};

// The exact average of integers, rounded towards zero. Each operand is divided first, so nothing
// needs a wider type: the sum of the quotients may wrap, but the average is in range and wraps
// back.
template <class T>
struct IntegerAverage {
  using Promoted = decltype(+T{});
  static constexpr bool is_signed = static_cast<T>(-1) < T{1};

  constexpr void add(T operand, Rank divisor) {
    const auto by = static_cast<Promoted>(divisor);
    const Promoted quotient = operand / by;
    auto remainder = static_cast<std::int64_t>(operand - quotient * by);
    quotients += wrapping(quotient);
    if (remainder < 0) {
      --quotients;
      remainder += divisor;
    }
    remainders += remainder;
  }

  constexpr T result(Rank divisor) const {
    const auto floor = static_cast<T>(quotients + remainders / divisor);
    if constexpr (is_signed) {
      return static_cast<T>(floor + (floor < 0 && remainders % divisor != 0 ? 1 : 0));
    } else {
      return floor;
    }
  }

  decltype(wrapping(T{})) quotients = 0;
  std::uint64_t remainders = 0;  // Each is below the divisor.
};

struct Product : Operator {
  template <class T>
  static constexpr T combine(T left, T right) {
    return static_cast<T>(wrapping(left) * wrapping(right));
  }
};

// A NaN on either side is the result. Two selections vectorise where one joint condition does not.
template <class T>
constexpr T unless_nan(T chosen, T right) {
  if constexpr (std::is_floating_point_v<T>) {
    return right == right ? chosen : right;  // NOLINT(misc-redundant-expression)
  } else {
    return chosen;
  }
}

struct Max : Operator {
  static constexpr auto combine(auto left, auto right) {
    return unless_nan(right > left ? right : left, right);
  }
};

struct Min : Operator {
  static constexpr auto combine(auto left, auto right) {
    return unless_nan(right < left ? right : left, right);
  }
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

}  // namespace stretto::arithmetic
