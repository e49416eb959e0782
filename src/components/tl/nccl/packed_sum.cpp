#include "components/tl/nccl/packed_sum.h"

#include <bit>

#include "components/tl/nccl/mapping.h"

namespace stretto::nccl {
namespace {

// Every type counts this far exactly, in any order.
constexpr Rank max_packing_ranks = 255;

std::uint64_t as_element(Rank number, Type type) {
  const auto single = std::bit_cast<std::uint32_t>(static_cast<float>(number));
  switch (type) {
    case Type::float16:
      return (single >> 13) - ((127 - 15) << 10);  // The exponents differ in their bias.
    case Type::bfloat16:
      return single >> 16;
    case Type::float32:
      return single;
    case Type::float64:
      return std::bit_cast<std::uint64_t>(static_cast<double>(number));
    default:
      return number;
  }
}

}  // namespace

PackedSum packed_sum_of(const Call& call, std::byte* buffer) {
  if (call.op != Op::allreduce || call.reduction.op() != UCC_OP_SUM ||
      call.src.size() > PackedSum::max_bytes || call.group.size > max_packing_ranks) {
    return {};
  }
  const NativeReduction sum = native_reduction(call.reduction, call.group.size).value();
  return {.input = call.src.data(),
          .result = call.dst.data(),
          .buffer = buffer,
          .bytes = static_cast<std::uint32_t>(call.src.size()),
          .element_bytes = static_cast<std::uint32_t>(sum.element_bytes),
          .one = as_element(1, sum.type),
          .ranks = as_element(call.group.size, sum.type)};
}

}  // namespace stretto::nccl
