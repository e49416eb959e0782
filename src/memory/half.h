// The two 16-bit floating-point formats. Narrowing rounds to nearest, ties to even, and keeps a NaN
// a NaN. The float16 conversions give the same bits as the F16C instructions.
#pragma once

#include <bit>
#include <cstdint>

namespace stretto {

constexpr float from_bfloat16(std::uint16_t bits) {
  return std::bit_cast<float>(std::uint32_t{bits} << 16);
}

constexpr std::uint16_t to_bfloat16(float value) {
  const auto bits = std::bit_cast<std::uint32_t>(value);
  const bool is_nan = (bits & 0x7fff'ffff) > 0x7f80'0000;
  const std::uint32_t rounded = bits + 0x7fff + (bits >> 16 & 1);
  return static_cast<std::uint16_t>((is_nan ? bits | 0x0040'0000 : rounded) >> 16);
}

// The difference between the exponent biases of float32 and float16, in a float32's exponent field.
inline constexpr std::uint32_t float16_rebias = (127 - 15) << 23;

constexpr float from_float16(std::uint16_t bits) {
  const std::uint32_t sign = std::uint32_t{bits} >> 15 << 31;
  const std::uint32_t magnitude = bits & 0x7fff;
  std::uint32_t wide = (magnitude << 13) + float16_rebias;
  if (magnitude > 0x7c00) {
    wide |= 0x7fc0'0000;  // NaN.
  } else if (magnitude == 0x7c00) {
    wide = 0x7f80'0000;  // Infinity.
  } else if (magnitude < 0x0400) {
    wide = std::bit_cast<std::uint32_t>(static_cast<float>(magnitude) * 0x1p-24F);  // Subnormal.
  }
  return std::bit_cast<float>(sign | wide);
}

constexpr std::uint16_t to_float16(float value) {
  const auto bits = std::bit_cast<std::uint32_t>(value);
  const std::uint32_t magnitude = bits & 0x7fff'ffff;
  std::uint32_t narrow = (magnitude - float16_rebias + 0x0fff + (magnitude >> 13 & 1)) >> 13;
  if (magnitude > 0x7f80'0000) {
    narrow = 0x7e00 | (magnitude >> 13 & 0x03ff);  // NaN.
  } else if (magnitude >= std::bit_cast<std::uint32_t>(65520.0F)) {
    narrow = 0x7c00;  // Infinity.
  } else if (magnitude < std::bit_cast<std::uint32_t>(0x1p-14F)) {
    // Floats from 0.5 up are as far apart as float16's subnormals, so the addition does the
    // rounding.
    narrow = std::bit_cast<std::uint32_t>(std::bit_cast<float>(magnitude) + 0.5F) & 0x07ff;
  }
  return static_cast<std::uint16_t>(bits >> 31 << 15 | narrow);
}

}  // namespace stretto
