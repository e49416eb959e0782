#include "algorithms/harness/case.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <vector>

#include "algorithms/harness/random.h"
#include "memory/half.h"
#include "memory/reduction.h"

namespace stretto::test {
namespace {

template <class T>
void store(double value, std::byte* to) {
  const auto element = static_cast<T>(value);
  std::memcpy(to, &element, sizeof element);
}

template <auto Convert>
void store_half(double value, std::byte* to) {
  store<std::uint16_t>(Convert(static_cast<float>(value)), to);
}

struct ElementType {
  ucc_datatype_t datatype;
  bool is_integer;
  bool is_signed;
  std::int64_t exact_up_to;  // Sums stay below this, so that nothing rounds or wraps.
  void (*store)(double value, std::byte* to);
};

constexpr std::int64_t plenty = std::int64_t{1} << 50;
constexpr auto element_types = std::to_array<ElementType>({
    {UCC_DT_INT8, true, true, 127, store<std::int8_t>},
    {UCC_DT_INT16, true, true, 32767, store<std::int16_t>},
    {UCC_DT_INT32, true, true, 1 << 30, store<std::int32_t>},
    {UCC_DT_INT64, true, true, plenty, store<std::int64_t>},
    {UCC_DT_INT128, true, true, plenty, store<__int128>},
    {UCC_DT_UINT8, true, false, 255, store<std::uint8_t>},
    {UCC_DT_UINT16, true, false, 65535, store<std::uint16_t>},
    {UCC_DT_UINT32, true, false, 1 << 30, store<std::uint32_t>},
    {UCC_DT_UINT64, true, false, plenty, store<std::uint64_t>},
    {UCC_DT_FLOAT16, false, true, 2048, store_half<to_float16>},
    {UCC_DT_BFLOAT16, false, true, 256, store_half<to_bfloat16>},
    {UCC_DT_FLOAT32, false, true, 1 << 24, store<float>},
    {UCC_DT_FLOAT64, false, true, plenty, store<double>},
});

const ElementType& type_of(const Case& test) {
  const auto* type = std::ranges::find(element_types, test.datatype, &ElementType::datatype);
  require(type != element_types.end(), "no reference for {}", Datatype(test.datatype).name());
  return *type;
}

std::uint64_t stream_of(const Case& test, Rank from, Rank to, unsigned run) {
  const bool same_for_all = test.op == Op::allgather || test.op == Op::allgatherv ||
                            test.op == Op::allreduce || test.op == Op::bcast ||
                            test.op == Op::gather || test.op == Op::gatherv ||
                            test.op == Op::reduce;
  return hash_of(test.seed, from, same_for_all ? 0 : to, run);
}

// One element of a reduction's input. Any single rank's term should be able to show in the result.
std::int64_t term(const Case& test, const ElementType& type, Rank from, std::uint64_t stream,
                  std::size_t index) {
  const std::uint64_t bits = mix(mix(stream, index), stream);
  const std::int64_t sign = type.is_signed && (bits & 1) != 0 ? -1 : 1;
  const auto draw = static_cast<std::int64_t>(bits >> 2);
  const bool stands_out = index % test.size == from;
  switch (test.reduction) {
    case UCC_OP_PROD:
      return sign * (stands_out ? 2 + draw % 5 : 1);
    case UCC_OP_LAND:
      return stands_out ? draw % 3 : 1 + draw % 3;
    case UCC_OP_LOR:
      return stands_out ? draw % 3 : 0;
    case UCC_OP_LXOR:
      return draw % 3;
    case UCC_OP_BAND:
      return stands_out ? draw % 128 : 127;
    case UCC_OP_BOR:
      return stands_out ? draw % 128 : 0;
    case UCC_OP_BXOR:
      return draw % 128;
    default:
      return sign * (draw % (type.exact_up_to / test.size + 1));
  }
}

std::int64_t combine(ucc_reduction_op_t reduction, std::int64_t left, std::int64_t right) {
  switch (reduction) {
    case UCC_OP_PROD:
      return left * right;
    case UCC_OP_MAX:
      return std::max(left, right);
    case UCC_OP_MIN:
      return std::min(left, right);
    case UCC_OP_LAND:
      return left != 0 && right != 0 ? 1 : 0;
    case UCC_OP_LOR:
      return left != 0 || right != 0 ? 1 : 0;
    case UCC_OP_LXOR:
      return (left != 0) != (right != 0) ? 1 : 0;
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

double finish(const Case& test, const ElementType& type, std::int64_t total) {
  if (test.reduction == UCC_OP_AVG) {
    const double average = static_cast<double>(total) / test.size;
    return type.is_integer ? std::trunc(average) : average;
  }
  const bool is_logical = test.reduction >= UCC_OP_LAND && test.reduction <= UCC_OP_LXOR;
  return static_cast<double>(is_logical && total != 0 ? 1 : total);
}

}  // namespace

std::size_t Case::element_bytes() const { return Datatype(datatype).bytes(); }

std::size_t Case::count_between(Rank from, Rank to) const {
  std::uint64_t block = 0;
  switch (op) {
    case Op::allgatherv:
    case Op::gatherv:
      block = from;
      break;
    case Op::reduce_scatterv:
    case Op::scatterv:
      block = to;
      break;
    case Op::alltoallv:
      // A rank that is in place receives as much from a peer as it sends to it.
      block = in_place == InPlace::none ? hash_of(from, to)
                                        : hash_of(std::min(from, to), std::max(from, to));
      break;
    default:
      return count;
  }
  Random random(hash_of(seed, block));
  const bool rank_is_idle =
      op == Op::alltoallv && (mix(seed, from) % 8 == 0 || mix(seed, to) % 8 == 0);
  return rank_is_idle || random.one_in(4) ? 0 : random.below(count + 1);
}

void Case::write_input(Rank from, Rank to, unsigned run, Bytes block) const {
  const std::uint64_t stream = stream_of(*this, from, to, run);
  if (!reduces(op)) {
    for (std::size_t offset = 0; offset < block.size(); offset += sizeof stream) {
      const std::uint64_t word = mix(stream, offset);
      std::memcpy(&block[offset], &word, std::min(sizeof word, block.size() - offset));
    }
    return;
  }
  const ElementType& type = type_of(*this);
  const std::size_t bytes = element_bytes();
  for (std::size_t index = 0; index * bytes < block.size(); ++index) {
    type.store(static_cast<double>(term(*this, type, from, stream, index)), &block[index * bytes]);
  }
}

void Case::write_reduced(Rank to, unsigned run, Bytes block) const {
  const ElementType& type = type_of(*this);
  const std::size_t bytes = element_bytes();
  std::vector<std::int64_t> totals(block.size() / bytes);
  for (Rank from = 0; from < size; ++from) {
    const std::uint64_t stream = stream_of(*this, from, to, run);
    for (std::size_t index = 0; index < totals.size(); ++index) {
      const std::int64_t value = term(*this, type, from, stream, index);
      totals[index] = from == 0 ? value : combine(reduction, totals[index], value);
    }
  }
  for (std::size_t index = 0; index < totals.size(); ++index) {
    type.store(finish(*this, type, totals[index]), &block[index * bytes]);
  }
}

std::string Case::describe() const {
  constexpr auto in_place_names = std::to_array<std::string_view>({"none", "some", "all"});
  return fmt::format("{} of {} {} ({}) on {} ranks, root {}, {} in place, {} runs, seed {}",
                     name_of(op), count, Datatype(datatype).name(), reduction_names[reduction],
                     size, root, in_place_names[static_cast<std::size_t>(in_place)], runs, seed);
}

Case random_case(Op op, Rank size, std::uint64_t seed, std::size_t most_count) {
  Random random(hash_of(seed, name_of(op), size));
  Case test{.op = op, .size = size, .root = static_cast<Rank>(random.below(size)), .seed = seed};

  const std::size_t near_size = size - 1 + random.below(3);
  const std::size_t any = random.below(most_count + 1);
  test.count = std::min(most_count, random.pick({random.below(3), near_size, any, any, any}));

  ElementType type = random.pick(element_types);
  while (type.exact_up_to < std::int64_t{2} * size) {
    type = random.pick(element_types);
  }
  test.datatype = type.datatype;
  if (random.one_in(2)) {
    test.reduction =
        type.is_integer && random.one_in(2)
            ? random.pick(
                  {UCC_OP_LAND, UCC_OP_LOR, UCC_OP_LXOR, UCC_OP_BAND, UCC_OP_BOR, UCC_OP_BXOR})
            : random.pick({UCC_OP_AVG, UCC_OP_AVG, UCC_OP_PROD, UCC_OP_MAX, UCC_OP_MIN});
  }
  test.in_place = random.pick({InPlace::none, InPlace::some, InPlace::all});
  test.runs = random.pick({1, 1, 1, 2});
  return test;
}

}  // namespace stretto::test
