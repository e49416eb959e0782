// Reductions of 64-bit words, with the host's operators and so with its results.
#pragma once

#include <cuda_bf16.h>
#include <cuda_fp16.h>

#include <bit>

#include "components/cuda/reduce_spec.h"
#include "memory/reduce_operators.h"

namespace stretto::gpu {

// The operands of a reduction: one word from each rank.
struct Terms {
  const std::uint64_t* first;
  std::uint32_t stride;
  Rank count;
};

template <class Operator, class Element, class Value = Element, int unrolled = 1>
__device__ std::uint64_t reduce_as(Terms terms) {
  constexpr std::uint32_t width = sizeof(std::uint64_t) / sizeof(Element);
  Element elements[width];
  Value totals[width];
  std::uint64_t word = *terms.first;
  memcpy(elements, &word, sizeof word);
  for (std::uint32_t i = 0; i < width; ++i) {
    totals[i] = static_cast<Value>(elements[i]);
  }
#pragma unroll unrolled
  for (Rank term = 1; term < terms.count; ++term) {
    word = terms.first[term * terms.stride];
    memcpy(elements, &word, sizeof word);
    for (std::uint32_t i = 0; i < width; ++i) {
      totals[i] = Operator::combine(totals[i], static_cast<Value>(elements[i]));
    }
  }
  for (std::uint32_t i = 0; i < width; ++i) {
    elements[i] = static_cast<Element>(Operator::finish(totals[i], terms.count));
  }
  memcpy(&word, elements, sizeof word);
  return word;
}

// One element at a time, since divisions are long and this is rare.
template <class Integer>
__device__ std::uint64_t average_integers(Terms terms) {
  std::uint64_t word = 0;
#pragma unroll 1
  for (std::uint32_t shift = 0; shift < 64; shift += 8 * sizeof(Integer)) {
    arithmetic::IntegerAverage<Integer> average;
#pragma unroll 1
    for (Rank term = 0; term < terms.count; ++term) {
      average.add(static_cast<Integer>(terms.first[term * terms.stride] >> shift), terms.count);
    }
    const auto bits = static_cast<std::make_unsigned_t<Integer>>(average.result(terms.count));
    word |= std::uint64_t{bits} << shift;
  }
  return word;
}

template <class Element, class Value = Element>
__device__ std::uint64_t reduce_numbers(ucc_reduction_op_t op, Terms terms) {
  switch (op) {
    case UCC_OP_SUM:
      return reduce_as<arithmetic::Sum, Element, Value>(terms);
    case UCC_OP_PROD:
      return reduce_as<arithmetic::Product, Element, Value>(terms);
    case UCC_OP_MAX:
      return reduce_as<arithmetic::Max, Element, Value>(terms);
    case UCC_OP_MIN:
      return reduce_as<arithmetic::Min, Element, Value>(terms);
    default:
      if constexpr (std::is_integral_v<Element>) {
        return average_integers<Element>(terms);
      } else {
        return reduce_as<arithmetic::Average, Element, Value>(terms);
      }
  }
}

template <class Signed>
__device__ std::uint64_t reduce_integers(ucc_reduction_op_t op, bool is_signed, Terms terms) {
  using Unsigned = std::make_unsigned_t<Signed>;
  switch (op) {
    case UCC_OP_LAND:
      return reduce_as<arithmetic::LogicalAnd, Unsigned>(terms);
    case UCC_OP_LOR:
      return reduce_as<arithmetic::LogicalOr, Unsigned>(terms);
    case UCC_OP_LXOR:
      return reduce_as<arithmetic::LogicalXor, Unsigned>(terms);
    default:
      return is_signed ? reduce_numbers<Signed>(op, terms) : reduce_numbers<Unsigned>(op, terms);
  }
}

__device__ __noinline__ inline std::uint64_t reduce_op(ReduceSpec reduce_spec, Terms terms) {
  const auto [type, op] = reduce_spec;
  switch (op) {
    case UCC_OP_BAND:
      return reduce_as<arithmetic::BitAnd, std::uint8_t>(terms);
    case UCC_OP_BOR:
      return reduce_as<arithmetic::BitOr, std::uint8_t>(terms);
    case UCC_OP_BXOR:
      return reduce_as<arithmetic::BitXor, std::uint8_t>(terms);
    default:
      break;
  }
  switch (type) {
    case UCC_DT_FLOAT16:
      return reduce_numbers<__half, float>(op, terms);
    case UCC_DT_BFLOAT16:
      return reduce_numbers<__nv_bfloat16, float>(op, terms);
    case UCC_DT_FLOAT32:
      return reduce_numbers<float>(op, terms);
    case UCC_DT_FLOAT64:
      return reduce_numbers<double>(op, terms);
    case UCC_DT_INT8:
    case UCC_DT_UINT8:
      return reduce_integers<std::int8_t>(op, type == UCC_DT_INT8, terms);
    case UCC_DT_INT16:
    case UCC_DT_UINT16:
      return reduce_integers<std::int16_t>(op, type == UCC_DT_INT16, terms);
    case UCC_DT_INT32:
    case UCC_DT_UINT32:
      return reduce_integers<std::int32_t>(op, type == UCC_DT_INT32, terms);
    default:
      return reduce_integers<std::int64_t>(op, type == UCC_DT_INT64, terms);
  }
}

// The most common sums avoid the call and its branches, and load the terms of eight ranks at once.
__device__ inline std::uint64_t reduce_word(ReduceSpec reduce_spec, Terms terms) {
  constexpr int unrolled = 7;
  if (reduce_spec.op == UCC_OP_SUM && reduce_spec.type == UCC_DT_FLOAT32) {
    return reduce_as<arithmetic::Sum, float, float, unrolled>(terms);
  }
  if (reduce_spec.op == UCC_OP_SUM && reduce_spec.type == UCC_DT_BFLOAT16) {
    return reduce_as<arithmetic::Sum, __nv_bfloat16, float, unrolled>(terms);
  }
  return reduce_op(reduce_spec, terms);
}

}  // namespace stretto::gpu
