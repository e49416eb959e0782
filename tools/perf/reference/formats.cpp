#include "perf/reference/formats.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstring>
#include <vector>

namespace stretto::perf {
namespace {

// A format small enough to list: a code without its sign bit is a place in that list.
class SmallFloat {
 public:
  SmallFloat(int exponent_bits, int mantissa_bits, unsigned largest_code)
      : sign_(1U << (exponent_bits + mantissa_bits)) {
    const int bias = (1 << (exponent_bits - 1)) - 1;
    const unsigned one = 1U << mantissa_bits;
    for (unsigned code = 0; code <= largest_code; ++code) {
      const int exponent = static_cast<int>(code / one);
      const unsigned significand = code % one + (exponent == 0 ? 0 : one);
      values_.push_back(std::ldexp(significand, std::max(exponent, 1) - bias - mantissa_bits));
    }
  }

  float value(unsigned code) const {
    const double magnitude = code % sign_ < values_.size() ? values_[code % sign_] : NAN;
    return static_cast<float>(code < sign_ ? magnitude : -magnitude);
  }

  unsigned nearest(float number) const {
    const double magnitude = std::fabs(number);
    unsigned code =
        std::lower_bound(values_.begin(), values_.end() - 1, magnitude) - values_.begin();
    if (code > 0) {
      const double midpoint = (values_[code - 1] + values_[code]) / 2;
      code -= magnitude < midpoint || (magnitude == midpoint && code % 2 == 1) ? 1 : 0;
    }
    return std::signbit(number) ? code + sign_ : code;
  }

 private:
  unsigned sign_;
  std::vector<double> values_;
};

const SmallFloat& float16_format() {
  static const SmallFloat format(5, 10, 0x7bff);
  return format;
}

// By a float's upper half, with its lowest bit set if the lower half is not zero. That bit lies far
// below E4M3's precision, so it only breaks what would look like a tie.
std::vector<std::byte> list_e4m3_codes() {
  const SmallFloat format(4, 3, 0x7e);
  std::vector<std::byte> codes;
  for (std::uint32_t upper = 0; upper <= UINT16_MAX; ++upper) {
    codes.push_back(std::byte(format.nearest(std::bit_cast<float>(upper << 16))));
  }
  return codes;
}

template <class Convert>
void decode_halves(const std::byte* from, std::span<float> to, Convert convert) {
  for (std::size_t i = 0; i < to.size(); ++i) {
    std::uint16_t code = 0;
    std::memcpy(&code, from + 2 * i, 2);
    to[i] = convert(std::uint32_t{code});
  }
}

template <class Convert>
void encode_halves(std::span<const float> from, std::byte* to, Convert convert) {
  for (std::size_t i = 0; i < from.size(); ++i) {
    const auto code = static_cast<std::uint16_t>(convert(from[i]));
    std::memcpy(to + 2 * i, &code, 2);
  }
}

std::uint32_t nearest_bfloat16(float number) {
  const auto bits = std::bit_cast<std::uint32_t>(number);
  const std::uint32_t upper = bits / 0x10000;
  return upper + (bits % 0x10000 + upper % 2 > 0x8000 ? 1 : 0);
}

}  // namespace

void decode(ucc_datatype_t datatype, const std::byte* from, std::span<float> to) {
  if (datatype == UCC_DT_BFLOAT16) {
    decode_halves(from, to, [](std::uint32_t code) { return std::bit_cast<float>(code << 16); });
  } else if (datatype == UCC_DT_FLOAT16) {
    decode_halves(from, to, [](std::uint32_t code) { return float16_format().value(code); });
  } else {
    std::memcpy(to.data(), from, to.size_bytes());
  }
}

void encode(ucc_datatype_t datatype, std::span<const float> from, std::byte* to) {
  if (datatype == UCC_DT_BFLOAT16) {
    encode_halves(from, to, [](float number) { return nearest_bfloat16(number); });
  } else if (datatype == UCC_DT_FLOAT16) {
    encode_halves(from, to, [](float number) { return float16_format().nearest(number); });
  } else {
    std::memcpy(to, from.data(), from.size_bytes());
  }
}

void encode_e4m3(std::span<const float> from, std::byte* to) {
  static const std::vector<std::byte> table = list_e4m3_codes();
  const std::byte* codes = table.data();
  for (const float number : from) {
    const auto bits = std::bit_cast<std::uint32_t>(number);
    *to++ = codes[bits >> 16 | (bits % 0x10000 != 0 ? 1 : 0)];
  }
}

}  // namespace stretto::perf
