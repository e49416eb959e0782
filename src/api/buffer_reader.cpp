#include "api/buffer_reader.h"

#include <algorithm>

#include "config/core_settings.h"

namespace stretto::api {

Buffer BufferReader::blocks(const ucc_coll_buffer_info_v_t& info, Use use) {
  const Rank ranks = call_.group.size;
  std::uint64_t next = 0;
  const auto for_each_block = [&](auto visit) {
    next = 0;
    for (Rank rank = 0; rank < ranks; ++rank) {
      const std::uint64_t count = count_of(info, rank);
      const std::uint64_t start =
          info.displacements == nullptr || count == 0
              ? next
              : entry(info.displacements, rank, UCC_COLL_ARGS_FLAG_DISPLACEMENTS_64BIT);
      visit(rank, start, count);
      next = start + count;
    }
  };

  const Datatype type(info.datatype);
  auto base = reinterpret_cast<std::uintptr_t>(info.buffer);
  std::size_t element_bytes = 0;
  if (type.contiguous()) {
    element_bytes = type.bytes();
  } else {
    // The elements between blocks make the round trip too, so that they keep their values.
    std::uint64_t extent = 0;
    for_each_block([&](Rank, std::uint64_t start, std::uint64_t count) {
      extent = std::max(extent, start + count);
    });
    const Bytes copy = packed(type, info.buffer, extent, use == Use::read ? use : Use::update);
    base = reinterpret_cast<std::uintptr_t>(copy.data());
    element_bytes = extent == 0 ? 0 : copy.size() / extent;
  }

  // In integers, because PyTorch passes a null buffer with addresses as its displacements.
  PooledArray<Bytes> blocks(ranks);
  Bytes sample;
  for_each_block([&](Rank rank, std::uint64_t start, std::uint64_t count) {
    blocks[rank] = {reinterpret_cast<std::byte*>(base + start * element_bytes),
                    bytes_in(count, element_bytes)};
    require(count == 0 || base != 0 || start != 0, "a buffer with {} elements for rank {} is NULL",
            count, rank);
    sample = sample.empty() ? blocks[rank] : sample;
  });
  if (type.contiguous()) {
    note_memory(number_in(info.mem_type), sample);
  }
  return Buffer(std::move(blocks));
}

MemoryKind BufferReader::common_kind(const Context& context, MemoryKind one, MemoryKind other) {
  if (std::min(one, other) == MemoryKind::host && context.config().get(settings::mixed_memory)) {
    return std::max(one, other);
  }
  if ((only(one) | only(other)) != (only(MemoryKind::cuda) | only(MemoryKind::cuda_managed))) {
    fail(UCC_ERR_NOT_SUPPORTED,
         "one call has buffers in both {} and {} memory, which needs UCC_MIXED_MEMORY=y",
         name_of(one), name_of(other));
  }
  return MemoryKind::cuda_managed;
}

Bytes BufferReader::add_packing(Call& call, Datatype type, void* buffer, std::uint64_t count,
                                Use use) {
  if (!call.staging) {
    call.staging = std::make_unique<Packing>();
  }
  return static_cast<Packing&>(*call.staging)
      .add(*type.generic(), buffer, count, use != Use::write, use != Use::read);
}

}  // namespace stretto::api
