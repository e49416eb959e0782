#include "perf/pattern.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <cstring>

#include "base/hash.h"
#include "memory/datatype.h"
#include "memory/half.h"

namespace stretto::perf {
namespace {

// The most sources that add to one sum or product, so that it fits an int8 and a bfloat16.
constexpr Rank most_terms = 6;

// How a type holds a real number. A complex element is two of them.
struct Scalar {
  std::size_t bytes;
  void (*store)(std::byte* to, unsigned value);
  double (*load)(const std::byte* from);
  double precision;  // Zero for an integer.
};

template <class T>
constexpr Scalar native(double precision = 0) {
  return {sizeof(T),
          [](std::byte* to, unsigned value) {
            const auto converted = static_cast<T>(value);
            std::memcpy(to, &converted, sizeof(T));
          },
          [](const std::byte* from) {
            T value;
            std::memcpy(&value, from, sizeof(T));
            return static_cast<double>(value);
          },
          precision};
}

template <auto Encode, auto Decode>
constexpr Scalar half(double precision) {
  return {2,
          [](std::byte* to, unsigned value) {
            const std::uint16_t bits = Encode(static_cast<float>(value));
            std::memcpy(to, &bits, 2);
          },
          [](const std::byte* from) {
            std::uint16_t bits = 0;
            std::memcpy(&bits, from, 2);
            return static_cast<double>(Decode(bits));
          },
          precision};
}

constexpr Scalar float16 = half<to_float16, from_float16>(1e-3);
constexpr Scalar bfloat16 = half<to_bfloat16, from_bfloat16>(8e-3);
constexpr Scalar single = native<float>(2e-7);
constexpr Scalar dual = native<double>(1e-15);
constexpr Scalar extended = native<long double>(1e-15);

// In the order of `predefined_types`.
constexpr std::array<Scalar, UCC_DT_PREDEFINED_LAST> scalars{native<std::int8_t>(),
                                                             native<std::int16_t>(),
                                                             native<std::int32_t>(),
                                                             native<std::int64_t>(),
                                                             native<__int128_t>(),
                                                             native<std::uint8_t>(),
                                                             native<std::uint16_t>(),
                                                             native<std::uint32_t>(),
                                                             native<std::uint64_t>(),
                                                             native<__uint128_t>(),
                                                             float16,
                                                             single,
                                                             dual,
                                                             bfloat16,
                                                             extended,
                                                             single,
                                                             dual,
                                                             extended};

bool is_logical(ucc_reduction_op_t op) {
  return op == UCC_OP_LAND || op == UCC_OP_LOR || op == UCC_OP_LXOR;
}

unsigned apply(ucc_reduction_op_t op, unsigned left, unsigned right) {
  switch (op) {
    case UCC_OP_PROD:
      return left * right;
    case UCC_OP_MAX:
      return std::max(left, right);
    case UCC_OP_MIN:
      return std::min(left, right);
    case UCC_OP_LAND:
      return left != 0 && right != 0;
    case UCC_OP_LOR:
      return left != 0 || right != 0;
    case UCC_OP_LXOR:
      return (left != 0) != (right != 0);
    case UCC_OP_BAND:
      return left & right;
    case UCC_OP_BOR:
      return left | right;
    case UCC_OP_BXOR:
      return left ^ right;
    default:
      return left + right;
  }
}

}  // namespace

Pattern::Pattern(const Options& options, Rank sources, bool reduced, std::uint64_t round)
    : type_index_(Datatype(options.datatype_or_float()).index()),
      element_bytes_(predefined_types[type_index_].bytes),
      op_(options.reduction),
      sources_(sources),
      reduced_(reduced),
      key_(hash_of(options.seed, round)) {}

std::uint64_t Pattern::random(Rank source, std::uint64_t index) const {
  return mix(mix(key_, source), index);
}

std::byte Pattern::random_byte(Rank source, std::uint64_t index) const {
  return static_cast<std::byte>(random(source, index / 8) >> (index % 8 * 8));
}

unsigned Pattern::term(Rank source, std::uint64_t scalar) const {
  const std::uint64_t bits = random(source, scalar);
  const bool contributes =
      sources_ <= most_terms || (source + scalar) % divide_up(sources_, most_terms) == 0;
  if (op_ == UCC_OP_PROD) {
    const bool imaginary = element_bytes_ > scalars[type_index_].bytes && scalar % 2 == 1;
    return imaginary ? 0 : 1 + (contributes ? bits % 2 : 0);
  }
  if (op_ == UCC_OP_SUM || op_ == UCC_OP_AVG) {
    return contributes ? 1 + bits % 16 : 0;
  }
  return is_logical(op_) ? bits % 3 : bits % 128;
}

double Pattern::reduction(std::uint64_t scalar) const {
  unsigned result = term(0, scalar);
  for (Rank source = 1; source < sources_; ++source) {
    result = apply(op_, result, term(source, scalar));
  }
  if (op_ != UCC_OP_AVG) {
    return is_logical(op_) ? std::min(result, 1U) : result;
  }
  const double average = static_cast<double>(result) / sources_;
  return scalars[type_index_].precision == 0 ? std::trunc(average) : average;
}

std::vector<std::byte> Pattern::input(Rank source, std::uint64_t count) const {
  std::vector<std::byte> data(count * element_bytes_);
  if (reduced_) {
    const Scalar& scalar = scalars[type_index_];
    for (std::uint64_t index = 0; index * scalar.bytes < data.size(); ++index) {
      scalar.store(&data[index * scalar.bytes], term(source, index));
    }
  } else {
    for (std::uint64_t index = 0; index < data.size(); ++index) {
      data[index] = random_byte(source, index);
    }
  }
  return data;
}

void Pattern::verify(ConstBytes output, const std::vector<Piece>& pieces) const {
  std::uint64_t first = 0;
  for (const Piece& piece : pieces) {
    const auto part = output.subspan(first * element_bytes_, piece.count * element_bytes_);
    if (piece.source) {
      verify_copy(part, first, piece);
    } else {
      verify_reduction(part, first, piece);
    }
    first += piece.count;
  }
}

void Pattern::verify_copy(ConstBytes output, std::uint64_t first, const Piece& piece) const {
  for (std::uint64_t index = 0; index < output.size(); ++index) {
    const std::byte expected = random_byte(*piece.source, piece.offset * element_bytes_ + index);
    if (output[index] != expected) {
      fail(UCC_ERR_NO_MESSAGE, "wrong result: element {}, from source {}, has byte {:#x} for {:#x}",
           first + index / element_bytes_, *piece.source, unsigned(output[index]),
           unsigned(expected));
    }
  }
}

void Pattern::verify_reduction(ConstBytes output, std::uint64_t first, const Piece& piece) const {
  const Scalar& scalar = scalars[type_index_];
  const std::size_t per_element = element_bytes_ / scalar.bytes;
  const double tolerance = op_ == UCC_OP_AVG ? scalar.precision : 0;
  for (std::uint64_t index = 0; index < piece.count * per_element; ++index) {
    const double expected = reduction(piece.offset * per_element + index);
    const double actual = scalar.load(&output[index * scalar.bytes]);
    if (!(std::abs(actual - expected) <= tolerance * expected)) {
      fail(UCC_ERR_NO_MESSAGE, "wrong result: element {} is {}, and should be {}",
           first + index / per_element, actual, expected);
    }
  }
}

}  // namespace stretto::perf
