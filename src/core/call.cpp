#include "core/call.h"

#include <algorithm>

#include "base/hash.h"

namespace stretto {
namespace {

std::uint64_t agreed_size_of(const Call& call) {
  const Rank ranks = call.group.size;
  switch (call.op) {
    case Op::allgather:
    case Op::allreduce:
    case Op::alltoall:
      return call.dst.size();
    case Op::bcast:
    case Op::reduce:
    case Op::reduce_scatterv:
      return call.src.size();
    case Op::reduce_scatter:
      return call.src.block(0).size();
    case Op::gather:
      return call.src.size() * ranks;
    case Op::scatter:
      return call.dst.size() * ranks;
    case Op::allgatherv: {
      std::uint64_t total = 0;
      for (Rank rank = 0; rank < ranks; ++rank) {
        total += call.dst.block(rank).size();
      }
      return total;
    }
    default:  // There is no data, or no rank knows all of the counts.
      return 0;
  }
}

}  // namespace

Buffer Buffer::same_memory() const {
  if (blocks_.data() == nullptr) {
    return {whole_, block_bytes_};
  }
  PooledArray<Bytes> blocks(blocks_.size());
  std::copy_n(blocks_.data(), blocks_.size(), blocks.data());
  return Buffer(std::move(blocks), whole_);
}

void seal_collective(Call& call) {
  call.agreed_size = agreed_size_of(call);
  const Datatype type = call.reduction.type();
  const std::uint64_t reduction =
      type.generic() != nullptr ? 0xffff : type.index() << 8 | call.reduction.op();
  const std::uint64_t kind = static_cast<std::uint64_t>(call.op) << 16 | reduction;
  call.signature = static_cast<std::uint32_t>(mix(call.agreed_size, kind << 32 | call.root));
}

}  // namespace stretto
