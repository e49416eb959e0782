#include "algorithms/ep/arithmetic.h"

#include <algorithm>
#include <bit>
#include <cmath>

#include "ep/rows.h"
#include "memory/reduce_formats.h"

namespace stretto::ep {
namespace {

using Terms = std::span<const RowSum::Term>;

#ifdef __x86_64__
template <class Loop>
[[gnu::flatten, gnu::target("avx2,fma")]] void run_with_avx2(Loop loop) {
  loop();
}
#endif

// Runs a copy of `loop` that is compiled for this CPU. All copies give the same bits.
template <class Loop>
void run_vectorised(Loop loop) {
#ifdef __x86_64__
  if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma")) {
    run_with_avx2(loop);
    return;
  }
#endif
  loop();
}

// Sums blocks of `Count` elements from `at` on, and returns where the last whole one ended.
// The fixed count is what lets compilers vectorise.
template <class Format, std::size_t Count>
std::size_t sum_blocks(std::byte* out, Terms terms, std::size_t at, std::size_t hidden) {
  for (; hidden - at >= Count; at += Count) {
    std::array<float, Count> totals{};
    for (const auto [row, weight] : terms) {
#pragma GCC unroll 4
      for (std::size_t i = 0; i < Count; ++i) {
        totals[i] = std::fma(weight, Format::read(row + (at + i) * Format::bytes), totals[i]);
      }
    }
    for (std::size_t i = 0; i < Count; ++i) {
      Format::write(out + (at + i) * Format::bytes, totals[i]);
    }
  }
  return at;
}

template <class Format>
void sum_rows(std::byte* out, Terms terms, std::size_t hidden) {
  run_vectorised([=] {
    sum_blocks<Format, 1>(out, terms, sum_blocks<Format, 64>(out, terms, 0, hidden), hidden);
  });
}

// It has no branches, so that it vectorises.
std::uint8_t to_e4m3(float value) {
  const auto bits = std::bit_cast<std::int32_t>(value);
  const std::int32_t magnitude = bits & 0x7fff'ffff;
  const std::int32_t clamped = std::min(magnitude, std::bit_cast<std::int32_t>(largest_fp8));
  const std::int32_t normal = (clamped - ((127 - 7) << 23) + 0x7'ffff + (clamped >> 20 & 1)) >> 20;
  // Floats from 2^14 up are as far apart as E4M3's subnormals, so the addition does the rounding.
  const std::int32_t tiny = std::bit_cast<std::int32_t>(std::bit_cast<float>(clamped) + 0x1p14F);
  const std::int32_t is_tiny = -(clamped < std::bit_cast<std::int32_t>(0x1p-6F));
  const std::int32_t is_nan = -(magnitude > 0x7f80'0000);
  const std::int32_t code = (bits >> 24 & 0x80) | (tiny & 0x0f & is_tiny) | (normal & ~is_tiny);
  return static_cast<std::uint8_t>((code & ~is_nan) | (0x7f & is_nan));
}

GroupScale cast_group(stretto_ep_cast_t cast, const std::byte* from, std::size_t channels,
                      std::byte* to) {
  std::array<std::uint16_t, channels_per_scale> values{};
  std::memcpy(values.data(), from, channels * sizeof values[0]);

  // Magnitudes that are not NaN order as their bits do.
  std::int16_t largest = 0;
  for (const std::uint16_t value : values) {
    const auto magnitude = static_cast<std::int16_t>(value & 0x7fff);
    largest = std::max(largest, static_cast<std::int16_t>(magnitude & -(magnitude <= 0x7f80)));
  }
  const GroupScale scale = scale_for(from_bfloat16(largest), cast);

  std::array<std::uint8_t, channels_per_scale> codes;
  for (std::size_t i = 0; i < channels_per_scale; ++i) {
    codes[i] = to_e4m3(from_bfloat16(values[i]) * scale.multiplier);
  }
  std::memcpy(to, codes.data(), channels);
  return scale;
}

void store_scale(stretto_ep_cast_t cast, GroupScale scale, std::size_t group, std::byte* scales) {
  using Item = arithmetic::Plain<ScaleItem>;
  if (cast != STRETTO_EP_CAST_FP8_UE8M0) {
    Item::write(scales + group * Item::bytes, scale.bits);
    return;
  }
  std::byte* item = scales + group / exponents_per_item * Item::bytes;
  const std::size_t place = group % exponents_per_item;
  Item::write(item, (place == 0 ? 0 : Item::read(item)) | scale.exponent() << 8 * place);
}

}  // namespace

void RowSum::write(std::byte* out, ucc_datatype_t datatype, std::size_t hidden) const {
  const Terms terms(terms_.data(), count_);
  if (datatype == UCC_DT_BFLOAT16) {
    sum_rows<arithmetic::Bfloat16>(out, terms, hidden);
  } else if (datatype == UCC_DT_FLOAT16) {
    sum_rows<arithmetic::Float16>(out, terms, hidden);
  } else {
    sum_rows<arithmetic::Plain<float>>(out, terms, hidden);
  }
}

void cast_row(stretto_ep_cast_t cast, const std::byte* row, std::size_t hidden, std::byte* out,
              std::byte* scales) {
  run_vectorised([=] {
    const std::size_t whole = hidden / channels_per_scale * channels_per_scale;
    const auto cast_from = [&](std::size_t at, std::size_t channels) {
      const GroupScale scale =
          cast_group(cast, row + at * sizeof(std::uint16_t), channels, out + at);
      store_scale(cast, scale, at / channels_per_scale, scales);
    };
    for (std::size_t at = 0; at < whole; at += channels_per_scale) {
      cast_from(at, channels_per_scale);
    }
    if (whole < hidden) {
      cast_from(whole, hidden - whole);
    }
  });
}

}  // namespace stretto::ep
