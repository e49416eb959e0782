// Generic datatypes through every algorithm that takes them.
#include <gtest/gtest.h>

#include <cstring>

#include "algorithms/harness/forcing.h"
#include "algorithms/harness/run_case.h"

namespace stretto::test {
namespace {

// A type of 12 bytes, whose fields are summed, maximised and XORed.
struct Triple {
  std::int32_t sum;
  std::int32_t max;
  std::int32_t bits;

  void absorb(const Triple& other) {
    *this = {sum + other.sum, std::max(max, other.max), bits ^ other.bits};
  }
  bool operator==(const Triple&) const = default;
};

Triple triple_of(Rank rank, std::size_t index) {
  const auto value = static_cast<std::int32_t>(hash_of(rank, index) % 100000);
  return {value, -value, value * 3};
}

ucc_status_t reduce_triples(const ucc_reduce_cb_params_t* params) {
  const auto load = [](const void* vectors, std::size_t offset) {
    Triple triple{};
    std::memcpy(&triple, static_cast<const std::byte*>(vectors) + offset, sizeof triple);
    return triple;
  };
  for (std::size_t offset = 0; offset < params->count * sizeof(Triple); offset += sizeof(Triple)) {
    Triple total = load(params->src1, offset);
    for (std::size_t vector = 0; vector < params->n_vectors; ++vector) {
      total.absorb(load(params->src2, vector * params->stride + offset));
    }
    std::memcpy(static_cast<std::byte*>(params->dst) + offset, &total, sizeof total);
  }
  return UCC_OK;
}

TEST(Datatypes, UserReductionsSeeWholeElements) {
  constexpr Rank size = 7;
  constexpr std::size_t block = 11;
  constexpr std::size_t count = size * block;
  const ucc_generic_dt_ops_t ops{
      .mask = UCC_GENERIC_DT_OPS_FIELD_FLAGS,
      .flags = UCC_GENERIC_DT_OPS_FLAG_CONTIG | UCC_GENERIC_DT_OPS_FLAG_REDUCE,
      .contig_size = sizeof(Triple),
      .reduce = {reduce_triples}};
  ucc_datatype_t type = 0;
  ASSERT_EQ(ucc_dt_create_generic(&ops, nullptr, &type), UCC_OK);

  std::vector<std::vector<Triple>> inputs(size);
  std::vector<Triple> expected(count, {0, -100000, 0});
  for (Rank rank = 0; rank < size; ++rank) {
    for (std::size_t index = 0; index < count; ++index) {
      expected[index].absorb(inputs[rank].emplace_back(triple_of(rank, index)));
    }
  }

  for (const AlgorithmSet& algorithm_set : all_algorithm_sets()) {
    // One piece size is shorter than an element, and the other no multiple of it.
    for (const std::size_t piece_bytes : {8, 64}) {
      Job job({.size = size,
               .settings = {{"TL_TEST_TUNE", algorithm_set.tune}},
               .piece_bytes = piece_bytes});
      for (const Algorithm* algorithm : algorithm_set.algorithms) {
        const Op op = algorithm->op;
        if (!reduces(op) || op == Op::reduce_scatterv) {
          continue;
        }
        const std::size_t kept = op == Op::reduce_scatter ? block : count;
        std::vector<std::vector<Triple>> results(size, std::vector<Triple>(kept));
        job.run([&](Rank rank) {
          return ucc_coll_args_t{
              .coll_type = coll_type_of(op),
              .src = {.info = {inputs[rank].data(), count, type, UCC_MEMORY_TYPE_HOST}},
              .dst = {.info = {results[rank].data(), kept, type, UCC_MEMORY_TYPE_HOST}}};
        });
        for (Rank rank = 0; rank < (op == Op::reduce ? 1 : size); ++rank) {
          const auto first = expected.begin() + (op == Op::reduce_scatter ? rank * block : 0);
          EXPECT_TRUE(std::equal(first, first + kept, results[rank].begin()))
              << name_of(op) << " " << algorithm->name << " on rank " << rank;
        }
      }
    }
  }
  ucc_dt_destroy(type);
}

// A type of which only `value` travels.
struct Padded {
  std::uint32_t value;
  std::uint32_t padding;
};

using PaddedRun = std::span<Padded>;

ucc_generic_dt_ops_t padded_ops() {
  static constexpr std::size_t packed_bytes = sizeof(Padded::value);
  static constexpr auto byte_at = [](void* state, std::size_t offset) {
    Padded& element = (*static_cast<PaddedRun*>(state))[offset / packed_bytes];
    return &bytes_of(element.value)[offset % packed_bytes];
  };
  return {
      .start_pack = [](void* /*context*/, const void* buffer, std::size_t count) -> void* {
        return new PaddedRun(static_cast<Padded*>(const_cast<void*>(buffer)), count);
      },
      .start_unpack = [](void* /*context*/, void* buffer, std::size_t count) -> void* {
        return new PaddedRun(static_cast<Padded*>(buffer), count);
      },
      .packed_size =
          [](void* state) { return static_cast<PaddedRun*>(state)->size() * packed_bytes; },
      // A byte at a time, which the interface allows.
      .pack = [](void* state, std::size_t offset, void* to, std::size_t /*room*/) -> std::size_t {
        *static_cast<std::byte*>(to) = *byte_at(state, offset);
        return 1;
      },
      .unpack =
          [](void* state, std::size_t offset, const void* from, std::size_t bytes) {
            for (std::size_t index = 0; index < bytes; ++index) {
              *byte_at(state, offset + index) = static_cast<const std::byte*>(from)[index];
            }
            return UCC_OK;
          },
      .finish = [](void* state) { delete static_cast<PaddedRun*>(state); }};
}

TEST(Datatypes, PackedOnesMoveOnlyWhatTheyPack) {
  constexpr Rank size = 5;
  constexpr Rank block = 9;
  constexpr Rank total = size * block;
  const ucc_generic_dt_ops_t ops = padded_ops();
  ucc_datatype_t type = 0;
  ASSERT_EQ(ucc_dt_create_generic(&ops, nullptr, &type), UCC_OK);

  struct Movement {
    Op op;
    Rank sent;
    Rank received;
    Rank (*origin)(Rank rank, Rank index);  // The sender times `total`, plus its index.
  };
  constexpr auto gathered = [](Rank, Rank index) { return index / block * total + index % block; };
  const std::array movements{
      Movement{Op::allgather, block, total, gathered}, Movement{Op::gather, block, total, gathered},
      Movement{Op::scatter, total, block,
               [](Rank rank, Rank index) { return rank * block + index; }},
      Movement{Op::bcast, total, total, [](Rank, Rank index) { return index; }},
      Movement{Op::alltoall, total, total, [](Rank rank, Rank index) {
                 return index / block * total + rank * block + index % block;
               }}};

  for (const AlgorithmSet& algorithm_set : all_algorithm_sets()) {
    Job job({.size = size, .settings = {{"TL_TEST_TUNE", algorithm_set.tune}}});
    for (const Movement& movement : movements) {
      std::array<std::array<Padded, total>, size> inputs{};
      std::array<std::array<Padded, total>, size> results{};
      job.run([&](Rank rank) {
        for (Rank index = 0; index < total; ++index) {
          inputs[rank][index] = {rank * total + index, rank};
          results[rank][index] = {~0U, rank};
        }
        return ucc_coll_args_t{
            .coll_type = coll_type_of(movement.op),
            .src = {.info = {inputs[rank].data(), movement.sent, type, UCC_MEMORY_TYPE_HOST}},
            .dst = {.info = {results[rank].data(), movement.received, type, UCC_MEMORY_TYPE_HOST}}};
      });
      for (Rank rank = 0; rank < (movement.op == Op::gather ? 1 : size); ++rank) {
        for (Rank index = 0; index < movement.received; ++index) {
          const Padded found = (movement.op == Op::bcast ? inputs : results)[rank][index];
          ASSERT_EQ(found.value, movement.origin(rank, index)) << name_of(movement.op);
          ASSERT_EQ(found.padding, rank) << name_of(movement.op);
        }
      }
    }
  }
  ucc_dt_destroy(type);
}

}  // namespace
}  // namespace stretto::test
