// One loop serves every type and operator. It is compiled once for each instruction set.

// Left to itself, g++ turns a block's loads and stores into a memcpy in narrow pieces, and the wide
// loads that follow stall on them.
#ifndef __clang__
#pragma GCC optimize("no-tree-loop-distribute-patterns")
#endif

#include "memory/reduce_kernels.h"

#include "memory/reduce_formats.h"
#include "memory/reduce_operators.h"

namespace stretto {
namespace {

using namespace arithmetic;
using Operands = std::span<const std::byte* const>;

template <class Format, std::size_t Count>
constexpr bool converts_in_groups = requires { requires Count % Format::group == 0; };

template <class Format, std::size_t Count>
void read_all(typename Format::Value (&values)[Count], const std::byte* from) {
  if constexpr (converts_in_groups<Format, Count>) {
#pragma GCC unroll 8
    for (std::size_t i = 0; i < Count; i += Format::group) {
      Format::read_group(values + i, from + i * Format::bytes);
    }
  } else {
#pragma GCC unroll 4
    for (std::size_t i = 0; i < Count; ++i) {
      values[i] = Format::read(from + i * Format::bytes);
    }
  }
}

template <class Format, std::size_t Count>
void write_all(std::byte* to, const typename Format::Value (&values)[Count]) {
  if constexpr (converts_in_groups<Format, Count>) {
#pragma GCC unroll 8
    for (std::size_t i = 0; i < Count; i += Format::group) {
      Format::write_group(to + i * Format::bytes, values + i);
    }
  } else {
#pragma GCC unroll 4
    for (std::size_t i = 0; i < Count; ++i) {
      Format::write(to + i * Format::bytes, values[i]);
    }
  }
}

// Reduces blocks of `Count` elements from `at` on, and returns where the last whole one ended.
// A block's totals stay in registers while all operands pass, so memory is read once, and `out` is
// written only after every operand has been read. The fixed count is what lets compilers vectorise.
template <class Format, class Op, std::size_t Count>
std::size_t reduce_blocks(std::byte* out, Operands operands, std::size_t at, std::size_t end,
                          Rank divisor) {
  for (; end - at >= Count * Format::bytes; at += Count * Format::bytes) {
    typename Format::Value totals[Count];
    read_all<Format>(totals, operands[0] + at);
    for (const std::byte* operand : operands.subspan(1)) {
      typename Format::Value values[Count];
      read_all<Format>(values, operand + at);
#pragma GCC unroll 4
      for (std::size_t i = 0; i < Count; ++i) {
        totals[i] = Op::combine(totals[i], values[i]);
      }
    }
#pragma GCC unroll 4
    for (std::size_t i = 0; i < Count; ++i) {
      totals[i] = Op::finish(totals[i], divisor);
    }
    write_all<Format>(out + at, totals);
  }
  return at;
}

template <class Format, class Op>
void reduce_singly(std::byte* out, Operands operands, std::size_t bytes, Rank divisor) {
  reduce_blocks<Format, Op, 1>(out, operands, 0, bytes, divisor);
}

template <class Integer>
void average_integers(std::byte* out, Operands operands, std::size_t bytes, Rank divisor) {
  for (std::size_t at = 0; at < bytes; at += sizeof(Integer)) {
    IntegerAverage<Integer> average;
    for (const std::byte* operand : operands) {
      average.add(Plain<Integer>::read(operand + at), divisor);
    }
    Plain<Integer>::write(out + at, average.result(divisor));
  }
}

template <class Format, class Op, std::size_t VectorBytes>
void reduce_vectors(std::byte* out, Operands operands, std::size_t bytes, Rank divisor) {
  constexpr std::size_t width = VectorBytes / sizeof(typename Format::Value);
  std::size_t at = reduce_blocks<Format, Op, 4 * width>(out, operands, 0, bytes, divisor);
  if constexpr (VectorBytes > 16) {
    at = reduce_blocks<Format, Op, 32 / sizeof(typename Format::Value)>(out, operands, at, bytes,
                                                                        divisor);
  }
  reduce_blocks<Format, Op, 1>(out, operands, at, bytes, divisor);
}

struct Baseline {
  template <class Format, class Op>
  [[gnu::flatten]] static void kernel(std::byte* out, Operands operands, std::size_t bytes,
                                      Rank divisor) {
    reduce_vectors<Format, Op, 16>(out, operands, bytes, divisor);
  }
};

#ifdef __x86_64__
struct Avx2 {
  template <class Format, class Op>
  [[gnu::flatten, gnu::target("avx2,f16c")]] static void kernel(std::byte* out, Operands operands,
                                                                std::size_t bytes, Rank divisor) {
    reduce_vectors<Format, Op, 32>(out, operands, bytes, divisor);
  }
};

struct Avx512 {
  template <class Format, class Op>
  [[gnu::flatten, gnu::target("avx512f,avx512bw,avx512dq,avx512vl,f16c")]] static void kernel(
      std::byte* out, Operands operands, std::size_t bytes, Rank divisor) {
    reduce_vectors<Format, Op, 64>(out, operands, bytes, divisor);
  }
};
#else
using Avx2 = Baseline;
using Avx512 = Baseline;
using Float16InHardware = Float16;
#endif

template <class Cpu, class Format, class Op>
constexpr ReduceKernel kernel_for() {
  if constexpr (sizeof(typename Format::Value) <= 8) {
    return Cpu::template kernel<Format, Op>;
  } else {
    return reduce_singly<Format, Op>;
  }
}

// Kernels count in bytes, so types share one wherever sign or width makes no difference.
template <class Cpu, class Integer, class Unsigned = Integer>
constexpr KernelsByOperator integer_kernels() {
  KernelsByOperator kernels{};
  kernels[UCC_OP_SUM] = kernel_for<Cpu, Plain<Unsigned>, Sum>();
  kernels[UCC_OP_PROD] = kernel_for<Cpu, Plain<Unsigned>, Product>();
  kernels[UCC_OP_MAX] = kernel_for<Cpu, Plain<Integer>, Max>();
  kernels[UCC_OP_MIN] = kernel_for<Cpu, Plain<Integer>, Min>();
  kernels[UCC_OP_LAND] = kernel_for<Cpu, Plain<Unsigned>, LogicalAnd>();
  kernels[UCC_OP_LOR] = kernel_for<Cpu, Plain<Unsigned>, LogicalOr>();
  kernels[UCC_OP_LXOR] = kernel_for<Cpu, Plain<Unsigned>, LogicalXor>();
  kernels[UCC_OP_BAND] = kernel_for<Cpu, Plain<std::uint8_t>, BitAnd>();
  kernels[UCC_OP_BOR] = kernel_for<Cpu, Plain<std::uint8_t>, BitOr>();
  kernels[UCC_OP_BXOR] = kernel_for<Cpu, Plain<std::uint8_t>, BitXor>();
  kernels[UCC_OP_AVG] = average_integers<Integer>;
  return kernels;
}

template <class Cpu, class Format>
constexpr KernelsByOperator real_kernels() {
  KernelsByOperator kernels{};
  kernels[UCC_OP_SUM] = kernel_for<Cpu, Format, Sum>();
  kernels[UCC_OP_PROD] = kernel_for<Cpu, Format, Product>();
  kernels[UCC_OP_MAX] = kernel_for<Cpu, Format, Max>();
  kernels[UCC_OP_MIN] = kernel_for<Cpu, Format, Min>();
  kernels[UCC_OP_AVG] = kernel_for<Cpu, Format, Average>();
  return kernels;
}

template <class Cpu, class Part>
constexpr KernelsByOperator complex_kernels() {
  KernelsByOperator kernels{};
  kernels[UCC_OP_SUM] = kernel_for<Cpu, Part, Sum>();
  kernels[UCC_OP_AVG] = kernel_for<Cpu, Part, Average>();
  // One kernel for all CPUs: a wider one would fuse multiply and add, and round differently.
  kernels[UCC_OP_PROD] = reduce_singly<Complex<Part>, Product>;
  return kernels;
}

// In the order of `predefined_types`.
template <class Cpu>
constexpr KernelsByType all_kernels(const KernelsByOperator& float16_kernels) {
  return {integer_kernels<Cpu, std::int8_t, std::uint8_t>(),
          integer_kernels<Cpu, std::int16_t, std::uint16_t>(),
          integer_kernels<Cpu, std::int32_t, std::uint32_t>(),
          integer_kernels<Cpu, std::int64_t, std::uint64_t>(),
          integer_kernels<Cpu, Int128, Uint128>(),
          integer_kernels<Cpu, std::uint8_t>(),
          integer_kernels<Cpu, std::uint16_t>(),
          integer_kernels<Cpu, std::uint32_t>(),
          integer_kernels<Cpu, std::uint64_t>(),
          integer_kernels<Cpu, Uint128>(),
          float16_kernels,
          real_kernels<Cpu, Plain<float>>(),
          real_kernels<Cpu, Plain<double>>(),
          real_kernels<Cpu, Bfloat16>(),
          real_kernels<Cpu, LongDouble>(),
          complex_kernels<Cpu, Plain<float>>(),
          complex_kernels<Cpu, Plain<double>>(),
          complex_kernels<Cpu, LongDouble>()};
}

}  // namespace

constinit const std::array<KernelsByType, 3> reduce_kernels{
    all_kernels<Baseline>(real_kernels<Baseline, Float16>()),
    all_kernels<Avx2>(real_kernels<Avx2, Float16InHardware>()),
    all_kernels<Avx512>(real_kernels<Avx2, Float16InHardware>())};

InstructionSet detect_instruction_set() {
#ifdef __x86_64__
  if (__builtin_cpu_supports("avx512bw") && __builtin_cpu_supports("avx512dq") &&
      __builtin_cpu_supports("avx512vl")) {
    return InstructionSet::avx512;
  }
  if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("f16c")) {
    return InstructionSet::avx2;
  }
#endif
  return InstructionSet::baseline;
}

}  // namespace stretto
