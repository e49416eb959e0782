#include "components/tl/mlx5/wqe.h"

#include <endian.h>

#include <algorithm>
#include <cstring>

namespace stretto::mlx5 {
namespace {

constexpr std::size_t segment_bytes = 16;
constexpr std::size_t flags_offset = offsetof(mlx5_wqe_ctrl_seg, fm_ce_se);
constexpr std::uint8_t transpose_opcode = 0x32;
constexpr std::uint8_t wait_opcode = 0x0f;

struct InlineWordSegment {
  __be32 length;
  std::uint64_t word;
  std::uint32_t padding;
} __attribute__((packed));

struct TransposeSegment {
  __be32 element;
  __be16 columns;
  __be16 rows;
  std::uint64_t reserved;
};

struct WaitSegment {
  __be32 condition;
  __be32 key;
  __be64 address;
  std::uint64_t value;
  std::uint64_t mask;
};

template <class Segment>
void put(Bytes& rest, const Segment& segment) {
  static_assert(sizeof segment % segment_bytes == 0);
  std::memcpy(rest.data(), &segment, sizeof segment);
  rest = rest.subspan(sizeof segment);
}

mlx5_wqe_data_seg data_segment(KeyedAddress at, std::size_t bytes) {
  return {htobe32(bytes), htobe32(at.key), htobe64(at.address)};
}

}  // namespace

void KeyTable::encode(Bytes to) const {
  constexpr std::uint32_t repeat_marker = 0x400;
  const bool repeats = shape.rounds != 1;
  Bytes rest = to.first(bytes());
  if (repeats) {
    put(rest, mlx5_wqe_umr_repeat_block_seg{.byte_count = htobe32(shape.run_bytes * buffers.size()),
                                            .op = htobe32(repeat_marker),
                                            .repeat_count = htobe32(shape.rounds),
                                            .num_ent = htobe16(buffers.size())});
  }
  for (const KeyedAddress& buffer : buffers) {
    if (repeats) {
      const __be16 run = htobe16(shape.run_bytes);
      put(rest,
          mlx5_wqe_umr_repeat_ent_seg{run, run, htobe32(buffer.key), htobe64(buffer.address)});
    } else {
      put(rest, data_segment(buffer, shape.run_bytes));
    }
  }
  std::ranges::fill(rest, std::byte{});
}

template <class Segment>
void Wqe::append(const Segment& segment) {
  Bytes rest = Bytes(bytes_).subspan(size_);
  put(rest, segment);
  size_ += sizeof segment;
}

Wqe::Wqe(std::uint8_t opcode, std::uint8_t modifier, std::uint32_t immediate) {
  append(mlx5_wqe_ctrl_seg{.opmod_idx_opcode = htobe32(modifier << 24 | opcode),
                           .imm = htobe32(immediate)});
}

void Wqe::append_data(KeyedAddress at, std::size_t bytes) { append(data_segment(at, bytes)); }

void Wqe::append_target(const mlx5_wqe_av* dc, KeyedAddress at) {
  if (dc != nullptr) {
    append(*dc);
  }
  append(mlx5_wqe_raddr_seg{htobe64(at.address), htobe32(at.key)});
}

Wqe Wqe::write(const mlx5_wqe_av* dc, KeyedAddress from, KeyedAddress to, std::size_t bytes) {
  Wqe wqe(MLX5_OPCODE_RDMA_WRITE);
  wqe.append_target(dc, to);
  wqe.append_data(from, bytes);
  return wqe;
}

Wqe Wqe::write_word(const mlx5_wqe_av* dc, std::uint64_t word, KeyedAddress to) {
  Wqe wqe(MLX5_OPCODE_RDMA_WRITE);
  wqe.append_target(dc, to);
  wqe.append(InlineWordSegment{htobe32(MLX5_INLINE_SEG | sizeof word), word});
  return wqe;
}

Wqe Wqe::fetch_add(const mlx5_wqe_av* dc, KeyedAddress counter, std::uint64_t addend,
                   KeyedAddress result) {
  Wqe wqe(MLX5_OPCODE_ATOMIC_FA);
  wqe.append_target(dc, counter);
  wqe.append(mlx5_wqe_atomic_seg{.swap_add = htobe64(addend)});
  wqe.append_data(result, sizeof addend);
  return wqe;
}

Wqe Wqe::transpose(KeyedAddress from, KeyedAddress to, Rank rows, Rank columns,
                   std::size_t element) {
  Wqe wqe(transpose_opcode);
  wqe.append(TransposeSegment{htobe32(element), htobe16(columns), htobe16(rows)});
  wqe.append_data(from, element * rows * columns);
  wqe.append_data(to, element * rows * columns);
  return wqe;
}

// Equality under a full mask is the one test that means the same in either byte order.
Wqe Wqe::wait_for(KeyedAddress at, std::uint64_t word) {
  constexpr std::uint8_t on_data = 1;
  constexpr std::uint32_t equal = 1;
  Wqe wqe(wait_opcode, on_data);
  wqe.append(WaitSegment{htobe32(equal), htobe32(at.key), htobe64(at.address), word, ~0ULL});
  return wqe;
}

Wqe Wqe::umr(std::uint32_t key, bool writable, const KeyTable& table,
             std::optional<KeyedAddress> encoded) {
  constexpr std::uint64_t changed_fields =
      MLX5_WQE_UMR_CTRL_MKEY_MASK_LEN | MLX5_WQE_UMR_CTRL_MKEY_MASK_MKEY |
      MLX5_WQE_UMR_CTRL_MKEY_MASK_ACCESS_LOCAL_WRITE |
      MLX5_WQE_UMR_CTRL_MKEY_MASK_ACCESS_REMOTE_READ |
      MLX5_WQE_UMR_CTRL_MKEY_MASK_ACCESS_REMOTE_WRITE | MLX5_WQE_UMR_CTRL_MKEY_MASK_ACCESS_ATOMIC |
      MLX5_WQE_UMR_CTRL_MKEY_MASK_FREE;
  constexpr std::uint8_t write_access = MLX5_WQE_MKEY_CONTEXT_ACCESS_FLAGS_LOCAL_WRITE |
                                        MLX5_WQE_MKEY_CONTEXT_ACCESS_FLAGS_REMOTE_WRITE;
  constexpr std::uint32_t any_queue = 0xffffff00;

  mlx5_wqe_umr_ctrl_seg control{};
  control.flags = encoded ? 0 : MLX5_WQE_UMR_CTRL_FLAG_INLINE;
  control.klm_octowords = htobe16(table.bytes() / segment_bytes);
  control.mkey_mask = htobe64(changed_fields);
  Wqe wqe(MLX5_OPCODE_UMR, 0, key);
  wqe.append(control);
  wqe.append(mlx5_wqe_mkey_context_seg{.access_flags = writable ? write_access : std::uint8_t{0},
                                       .qpn_mkey = htobe32(any_queue | (key & 0xff)),
                                       .len = htobe64(table.spanned_bytes())});
  if (encoded) {
    wqe.append_data(*encoded, 0);
  } else {
    table.encode(Bytes(wqe.bytes_).subspan(wqe.size_));
    wqe.size_ += table.bytes();
  }
  return wqe;
}

Wqe& Wqe::flag(std::uint8_t bit) {
  bytes_[flags_offset] |= std::byte{bit};
  return *this;
}

bool Wqe::is_signalled() const {
  return (std::to_integer<int>(bytes_[flags_offset]) & MLX5_WQE_CTRL_CQ_UPDATE) != 0;
}

ConstBytes Wqe::seal(std::uint32_t qp_number) {
  const __be32 owner_and_size = htobe32(qp_number << 8 | size_ / segment_bytes);
  std::memcpy(&bytes_[offsetof(mlx5_wqe_ctrl_seg, qpn_ds)], &owner_and_size, sizeof owner_and_size);
  return ConstBytes(bytes_).first(size_);
}

}  // namespace stretto::mlx5
