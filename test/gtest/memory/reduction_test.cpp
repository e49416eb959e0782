#include "memory/reduction.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>
#include <complex>
#include <cstring>
#include <vector>

#include "base/hash.h"
#include "memory/half.h"

namespace stretto {
namespace {

__extension__ using Int128 = __int128;
__extension__ using Uint128 = unsigned __int128;
using Terms = std::vector<const std::byte*>;

template <class T>
T load(const std::byte* from, std::size_t bytes = sizeof(T)) {
  T value{};
  std::memcpy(&value, from, bytes);
  return value;
}

template <class T>
void store(std::byte* to, T value) {
  const bool x87 = std::is_same_v<T, long double> && std::numeric_limits<T>::digits == 64;
  std::memset(to, 0, sizeof value);
  std::memcpy(to, &value, x87 ? 10 : sizeof value);
}

bool is_complex(Datatype type) { return type.handle() >= UCC_DT_FLOAT32_COMPLEX; }

bool is_defined(Datatype type, ucc_reduction_op_t op) {
  if (op == UCC_OP_SUM || op == UCC_OP_PROD || op == UCC_OP_AVG) {
    return true;
  }
  return op <= UCC_OP_MIN ? !is_complex(type) : op <= UCC_OP_BXOR && type.is_integer();
}

// Every width is worked in 128 bits, and cut back to its own after each step.
void reference_integer(Datatype type, ucc_reduction_op_t op, std::byte* out, const Terms& terms) {
  const bool is_signed = type.handle() <= UCC_DT_INT128;
  const std::size_t spare = 128 - 8 * type.bytes();
  const auto cut = [&](Uint128 value) {
    return is_signed ? Uint128(Int128(value << spare) >> spare) : value << spare >> spare;
  };
  const auto less = [&](Uint128 a, Uint128 b) { return is_signed ? Int128(a) < Int128(b) : a < b; };
  Uint128 a = cut(load<Uint128>(terms[0], type.bytes()));
  for (std::size_t term = 1; term < terms.size(); ++term) {
    const Uint128 b = cut(load<Uint128>(terms[term], type.bytes()));
    const Uint128 by_op[] = {a + b,  a * b,  less(a, b) ? b : a, less(b, a) ? b : a,
                             a && b, a || b, !a != !b,           a & b,
                             a | b,  a ^ b};
    a = op == UCC_OP_AVG ? a : cut(by_op[op]);
  }
  if (op == UCC_OP_AVG) {
    // The exact sum is `high` times 2^64, and `low`. It is divided as a magnitude.
    Int128 high = 0;
    Uint128 low = 0;
    for (const std::byte* term : terms) {
      const Uint128 value = cut(load<Uint128>(term, type.bytes()));
      low += std::uint64_t(value);
      high += (is_signed ? Int128(value) >> 64 : Int128(value >> 64)) + Int128(low >> 64);
      low = std::uint64_t(low);
    }
    const bool is_negative = high < 0;
    const Uint128 upper = is_negative ? -high - (low != 0) : high;
    low = std::uint64_t(is_negative ? -low : low);
    a = (upper / terms.size() << 64) + (upper % terms.size() << 64 | low) / terms.size();
    a = is_negative ? -a : a;
  } else if (op >= UCC_OP_LAND && op <= UCC_OP_LXOR) {
    a = a != 0;
  }
  std::memcpy(out, &a, type.bytes());
}

template <class T, class Read>
T reference_real(ucc_reduction_op_t op, const Terms& terms, Read read) {
  T a = read(terms[0]);
  for (std::size_t term = 1; term < terms.size(); ++term) {
    const T b = read(terms[term]);
    const T by_op[] = {a + b, a * b, std::max(a, b), std::min(a, b)};
    a = by_op[op == UCC_OP_AVG ? UCC_OP_SUM : op];
  }
  return op == UCC_OP_AVG ? a / static_cast<T>(terms.size()) : a;
}

template <class T>
void reference_float(Datatype type, ucc_reduction_op_t op, std::byte* out, const Terms& terms) {
  if (!is_complex(type)) {
    store(out, reference_real<T>(op, terms, [](const std::byte* from) { return load<T>(from); }));
    return;
  }
  auto a = load<std::complex<T>>(terms[0]);
  for (std::size_t term = 1; term < terms.size(); ++term) {
    const auto b = load<std::complex<T>>(terms[term]);
    a = op == UCC_OP_PROD ? a * b : a + b;
  }
  a /= static_cast<T>(op == UCC_OP_AVG ? terms.size() : 1);
  store(out, a.real());
  store(out + sizeof(T), a.imag());
}

// One element of reduce_last.
void reference(Datatype type, ucc_reduction_op_t op, std::byte* out, const Terms& terms) {
  const auto half = [&](auto widen, auto narrow) {
    const auto read = [&](const std::byte* from) { return widen(load<std::uint16_t>(from)); };
    store(out, narrow(reference_real<float>(op, terms, read)));
  };
  const std::size_t part_bytes = type.bytes() / (is_complex(type) ? 2 : 1);
  if (type.is_integer()) {
    reference_integer(type, op, out, terms);
  } else if (type.handle() == UCC_DT_FLOAT16) {
    half(from_float16, to_float16);
  } else if (type.handle() == UCC_DT_BFLOAT16) {
    half(from_bfloat16, to_bfloat16);
  } else if (part_bytes == 4) {
    reference_float<float>(type, op, out, terms);
  } else if (part_bytes == 8) {
    reference_float<double>(type, op, out, terms);
  } else {
    reference_float<long double>(type, op, out, terms);
  }
}

// Integers take any bits and are often zero. Reals are inexact, so that the order of terms shows,
// but parts of complex numbers multiply exactly, since compilers may fuse those steps.
void fill(Datatype type, Bytes vector, std::uint64_t seed) {
  const std::size_t part_bytes = type.bytes() / (is_complex(type) ? 2 : 1);
  for (std::size_t at = 0; at < vector.size(); at += part_bytes) {
    std::byte* to = vector.data() + at;
    const std::uint64_t draw = hash_of(seed, at);
    const long double real = (static_cast<int>(draw % 17) - 8) / (is_complex(type) ? 1.0L : 0.7L);
    if (type.is_integer()) {
      const Uint128 bits = draw % 4 == 0 ? 0 : Uint128(hash_of(draw)) << 64 | hash_of(draw, 1);
      std::memcpy(to, &bits, part_bytes);
    } else if (part_bytes == 2) {
      const auto narrow = type.handle() == UCC_DT_FLOAT16 ? to_float16 : to_bfloat16;
      store(to, narrow(static_cast<float>(real)));
    } else if (part_bytes == 4) {
      store(to, static_cast<float>(real));
    } else if (part_bytes == 8) {
      store(to, static_cast<double>(real));
    } else {
      store(to, real);
    }
  }
}

// `alias` is the term that is also the output, or `term_count` for an output of its own.
void check_reduce(const Reduction& reduction, std::size_t count, Rank term_count, Rank alias) {
  const Datatype type = reduction.type();
  const std::size_t bytes = count * type.bytes();
  const std::size_t stride =
      bytes + 3;  // Misaligns the vectors, and puts guard bytes between them.
  std::vector<std::byte> memory(1 + stride * (term_count + 1), std::byte{0x5a});
  const auto vector = [&](Rank index) { return Bytes(memory).subspan(1 + index * stride, bytes); };
  Terms terms;
  for (Rank term = 0; term < term_count; ++term) {
    fill(type, vector(term), hash_of(count, term));
    terms.push_back(vector(term).data());
  }

  std::vector<std::byte> expected = memory;
  Terms elements = terms;
  for (std::size_t at = 0; at < bytes; at += type.bytes()) {
    reference(type, reduction.op(), &expected[1 + alias * stride + at], elements);
    for (const std::byte*& element : elements) {
      element += type.bytes();
    }
  }
  reduction.reduce_last(vector(alias), terms, term_count);
  ASSERT_TRUE(memory == expected) << type.name() << ' ' << reduction_names[reduction.op()] << ", "
                                  << count << " elements, " << term_count << " terms, into "
                                  << alias;
}

template <class Action>
ucc_status_t status_of(Action action) {
  try {
    action();
    return UCC_OK;
  } catch (const Error& error) {
    return error.status();
  }
}

class OnEachCpu : public testing::TestWithParam<InstructionSet> {
 protected:
  void SetUp() override {
    if (GetParam() > best_instruction_set()) {
      GTEST_SKIP() << "this CPU lacks the instructions";
    }
  }
};

constexpr std::array cpu_names{"baseline", "avx2", "avx512"};

INSTANTIATE_TEST_SUITE_P(Reduction, OnEachCpu,
                         testing::Values(InstructionSet::baseline, InstructionSet::avx2,
                                         InstructionSet::avx512),
                         [](const auto& test) { return cpu_names[test.index]; });

TEST_P(OnEachCpu, EveryTypeAndOperatorMatchesTheReferenceOrIsRefused) {
  for (std::size_t index = 0; index < predefined_types.size(); ++index) {
    const Datatype type(UCC_PREDEFINED_DT(index));
    for (std::size_t number = 0; number < reduction_names.size(); ++number) {
      const auto op = static_cast<ucc_reduction_op_t>(number);
      if (!is_defined(type, op)) {
        EXPECT_EQ(status_of([&] { return Reduction(type, op, GetParam()); }),
                  UCC_ERR_NOT_SUPPORTED);
        continue;
      }
      for (const std::size_t count : {0, 1, 7, 64, 619}) {
        for (const Rank terms : {1, 2, 3, 5}) {
          for (Rank alias = 0; alias <= terms; ++alias) {
            ASSERT_NO_FATAL_FAILURE(
                check_reduce(Reduction(type, op, GetParam()), count, terms, alias));
          }
        }
      }
    }
  }
}

TEST_P(OnEachCpu, MaxAndMinKeepANanFromAnyTerm) {
  constexpr std::size_t count = 150;
  constexpr Rank term_count = 3;
  for (const Datatype type :
       {Datatype(UCC_DT_FLOAT16), Datatype(UCC_DT_BFLOAT16), Datatype(UCC_DT_FLOAT32),
        Datatype(UCC_DT_FLOAT64), Datatype(UCC_DT_FLOAT128)}) {
    const std::size_t bytes = count * type.bytes();
    std::vector<std::byte> memory((term_count + 1) * bytes);
    fill(type, memory, 1);
    Terms terms;
    for (Rank term = 0; term < term_count; ++term) {
      terms.push_back(&memory[term * bytes]);
    }
    for (std::size_t index = 0; index < count; ++index) {  // All ones are a NaN in every type.
      std::memset(&memory[index % term_count * bytes + index * type.bytes()], 0xff, type.bytes());
    }
    const auto is_nan = [&](const std::byte* value) {
      switch (type.handle()) {
        case UCC_DT_FLOAT16:
          return std::isnan(from_float16(load<std::uint16_t>(value)));
        case UCC_DT_BFLOAT16:
          return std::isnan(from_bfloat16(load<std::uint16_t>(value)));
        case UCC_DT_FLOAT32:
          return std::isnan(load<float>(value));
        case UCC_DT_FLOAT64:
          return std::isnan(load<double>(value));
        default:
          return std::isnan(load<long double>(value));
      }
    };
    for (const ucc_reduction_op_t op : {UCC_OP_MAX, UCC_OP_MIN}) {
      const Bytes out = Bytes(memory).last(bytes);
      Reduction(type, op, GetParam()).reduce(out, terms);
      for (std::size_t at = 0; at < bytes; at += type.bytes()) {
        ASSERT_TRUE(is_nan(&out[at])) << type.name() << ' ' << reduction_names[op] << " at " << at;
      }
    }
  }
}

// Products reach the subnormals, the infinities and the ties that everyday values miss.
TEST_P(OnEachCpu, EveryFloat16RoundsAsTheScalarConversionDoes) {
  std::vector<std::uint16_t> all(1 << 16);
  std::vector<std::uint16_t> products(all.size());
  for (std::size_t bits = 0; bits < all.size(); ++bits) {
    all[bits] = static_cast<std::uint16_t>(bits);
  }
  for (const float factor : {1.0F, 0.5F, 1.5F, 0x1.004p0F, 0x1.8p-13F, 1000.0F}) {
    const std::vector factors(all.size(), to_float16(factor));
    Reduction(Datatype(UCC_DT_FLOAT16), UCC_OP_PROD, GetParam())
        .reduce(std::as_writable_bytes(std::span(products)), std::as_bytes(std::span(all)).data(),
                std::as_bytes(std::span(factors)).data());
    for (const std::uint16_t bits : all) {
      ASSERT_EQ(products[bits], to_float16(from_float16(bits) * factor)) << bits << " x " << factor;
    }
  }
}

void check_rounding(float (*widen)(std::uint16_t), std::uint16_t (*narrow)(float),
                    std::uint16_t infinity) {
  for (std::uint16_t low = 0; low < infinity; ++low) {
    const auto high = static_cast<std::uint16_t>(low + 1);
    const float gap = high < infinity ? widen(high) - widen(low) : widen(low) - widen(low - 1);
    const float tie = widen(low) + gap / 2;
    ASSERT_EQ(narrow(-widen(low)), low | 0x8000);
    ASSERT_EQ(narrow(std::nextafter(tie, 0.0F)), low);
    ASSERT_EQ(narrow(tie), low % 2 == 0 ? low : high);
    ASSERT_EQ(narrow(std::nextafter(tie, INFINITY)), high);
  }
  EXPECT_EQ(widen(infinity), INFINITY);
  EXPECT_TRUE(std::isnan(widen(narrow(std::bit_cast<float>(0x7f80'0001)))));
  EXPECT_TRUE(std::isnan(widen(narrow(std::bit_cast<float>(0xffff'ffff)))));
}

TEST(Half, RoundsToNearestWithTiesToEven) {
  EXPECT_EQ(from_float16(0x0001), 0x1p-24F);
  EXPECT_EQ(from_float16(0xc000), -2.0F);
  EXPECT_EQ(from_float16(0x7bff), 65504.0F);
  EXPECT_EQ(from_bfloat16(0x3fc0), 1.5F);
  check_rounding(from_float16, to_float16, 0x7c00);
  check_rounding(from_bfloat16, to_bfloat16, 0x7f80);
}

TEST(Reduction, OnlyTheLastStepDividesAnAverage) {
  const float left = 3;
  const float right = 5;
  float out = 0;
  const Reduction average(Datatype(UCC_DT_FLOAT32), UCC_OP_AVG);
  average.reduce(bytes_of(out), bytes_of(left).data(), bytes_of(right).data());
  EXPECT_EQ(out, 8);
  average.reduce_last(bytes_of(out), Terms{bytes_of(out).data(), bytes_of(left).data()}, 4);
  EXPECT_EQ(out, 2.75);
}

// Appends a decimal digit, which shows the order of the terms.
ucc_status_t append_digits(const ucc_reduce_cb_params_t* params) {
  EXPECT_EQ(reinterpret_cast<std::uintptr_t>(params->src2) % alignof(std::uint32_t), 0);
  for (std::size_t i = 0; i < 3 * params->count; ++i) {
    static_cast<std::uint32_t*>(params->dst)[i] =
        10 * static_cast<std::uint32_t*>(params->src1)[i] +
        static_cast<std::uint32_t*>(params->src2)[i];
  }
  return *static_cast<ucc_status_t*>(params->cb_ctx);
}

TEST(Reduction, AGenericTypeReducesFromTheLeftThroughItsCallback) {
  ucc_status_t callback_status = UCC_OK;
  ucc_dt_generic generic{
      .ops = {.flags = UCC_GENERIC_DT_OPS_FLAG_CONTIG | UCC_GENERIC_DT_OPS_FLAG_REDUCE,
              .contig_size = 12,
              .reduce = {append_digits, &callback_status}}};
  const Datatype type(reinterpret_cast<ucc_datatype_t>(&generic) | UCC_DATATYPE_GENERIC);
  const Reduction reduction(type, UCC_OP_MAXLOC);

  constexpr std::size_t words = 3 * 2000;
  std::vector<std::byte> memory(1 + 3 * 4 * words);
  const Terms terms{&memory[1], &memory[1 + 4 * words], &memory[1 + 8 * words]};
  const Bytes last = Bytes(memory).last(4 * words);
  for (std::uint32_t word = 0; word < 3 * words; ++word) {
    store(&memory[1 + 4 * word], word);
  }
  reduction.reduce_last(last, terms, 3);
  for (std::size_t word = 0; word < words; ++word) {
    ASSERT_EQ(load<std::uint32_t>(&last[4 * word]), 111 * word + 12 * words);
  }

  callback_status = UCC_ERR_NO_RESOURCE;
  EXPECT_EQ(status_of([&] { reduction.reduce(last, terms); }), UCC_ERR_NO_RESOURCE);
  generic.ops.flags = UCC_GENERIC_DT_OPS_FLAG_CONTIG;
  EXPECT_EQ(status_of([&] { return Reduction(type, UCC_OP_SUM); }), UCC_ERR_NOT_SUPPORTED);
}

}  // namespace
}  // namespace stretto
