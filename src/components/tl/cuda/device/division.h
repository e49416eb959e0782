// Divisions that the host prepares. On the device each takes dozens of instructions, and a short
// call's time is mostly that of its instructions.
#pragma once

#include <algorithm>

#include "components/tl/cuda/device/communicator.h"

namespace stretto::gpu {

// A divisor with a precomputed reciprocal. It is exact while the dividend times the divisor is
// below 2^31.
class Divisor {
 public:
  Divisor() = default;
  constexpr explicit Divisor(std::uint32_t value)
      : value_(value), reciprocal_(divide_up(std::uint64_t{1} << shift, value)) {}

  constexpr operator std::uint32_t() const { return value_; }

  friend constexpr std::uint32_t operator/(std::uint32_t dividend, Divisor divisor) {
    return std::uint64_t{dividend} * divisor.reciprocal_ >> shift;
  }
  friend constexpr std::uint32_t operator%(std::uint32_t dividend, Divisor divisor) {
    return dividend - dividend / divisor * divisor.value_;
  }

 private:
  static constexpr unsigned shift = 31;

  std::uint32_t value_;
  std::uint32_t reciprocal_;
};

// Unlike divide_up it stays within 32 bits.
constexpr std::uint32_t pieces_in(std::uint32_t total, std::uint32_t piece) {
  return (total + piece - 1) / piece;
}

// A range of bytes in one row.
struct Piece {
  std::uint32_t row;
  std::uint32_t offset;
  std::uint32_t bytes;
};

// How rows are split into pieces, which warps take in turn.
struct RowSplit {
  // Pieces are whole granules up to `max_bytes`. A few rows are split finer, down to
  // `min_bytes`, so that all warps work.
  static constexpr RowSplit of(std::uint32_t rows, std::uint32_t row_bytes, std::uint32_t warps,
                               std::uint32_t granule, std::uint32_t min_bytes,
                               std::uint32_t max_bytes) {
    const std::uint32_t granules = pieces_in(row_bytes, granule);
    const std::uint32_t to_fit = pieces_in(granules, max_bytes / granule);
    const std::uint32_t to_spread = std::min(warps / std::max(rows, 1U), row_bytes / min_bytes);
    const std::uint32_t piece_bytes = granule * pieces_in(granules, std::max(to_fit, to_spread));
    return {row_bytes, piece_bytes, pieces_in(row_bytes, piece_bytes)};
  }

  constexpr Piece piece(std::uint32_t number) const {
    const std::uint32_t offset = number % pieces_per_row * piece_bytes;
    return {number / pieces_per_row, offset, std::min(piece_bytes, row_bytes - offset)};
  }

  std::uint32_t row_bytes;
  std::uint32_t piece_bytes;
  std::uint32_t pieces_per_row;
};

}  // namespace stretto::gpu
