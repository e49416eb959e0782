// Values and counts at which algorithms that pass partial results along could go wrong.
#include <limits>

#include "faults/forced.h"

namespace stretto::test {
namespace {

__extension__ using Wide = __int128;

// Rank r's element i is the type's least or greatest value, or close to it.
template <class T>
T extreme_term(Rank rank, std::size_t index) {
  const auto distance = static_cast<T>(hash_of(rank, index) % 3);
  const bool is_high = index % 3 == 2 ? hash_of(index, rank) % 2 == 0 : index % 3 == 0;
  return static_cast<T>(is_high ? std::numeric_limits<T>::max() - distance
                                : std::numeric_limits<T>::min() + distance);
}

template <class T>
void expect_exact_average(Job& job, Op op, ucc_datatype_t type) {
  constexpr std::uint32_t block = 7;
  const std::size_t count = std::size_t{block} * job.size();
  const bool scatters = op == Op::reduce_scatter || op == Op::reduce_scatterv;
  std::vector<std::uint32_t> counts(job.size(), block);
  std::vector terms(job.size(), std::vector<T>(count));
  std::vector results(job.size(), std::vector<T>(scatters ? block : count));
  std::vector<Wide> sums(count);
  job.run([&](Rank rank) {
    for (std::size_t index = 0; index < count; ++index) {
      terms[rank][index] = extreme_term<T>(rank, index);
      sums[index] += terms[rank][index];
    }
    ucc_coll_args_t args{.coll_type = coll_type_of(op), .op = UCC_OP_AVG, .root = 0};
    args.src.info = {terms[rank].data(), count, type};
    args.dst.info = {results[rank].data(), results[rank].size(), type};
    if (op == Op::reduce_scatterv) {
      args.dst.info_v = {results[rank].data(), reinterpret_cast<ucc_count_t*>(counts.data()),
                         nullptr, type};
    }
    return args;
  });
  for (Rank rank = 0; rank < (op == Op::reduce ? 1 : job.size()); ++rank) {
    for (std::size_t index = 0; index < results[rank].size(); ++index) {
      const Wide sum = sums[(scatters ? rank * block : 0) + index];
      ASSERT_EQ(results[rank][index], static_cast<T>(sum / job.size()))
          << sizeof(T) << " bytes, rank " << rank << ", element " << index;
    }
  }
}

TEST(IntegerAverage, IsExactByEveryAlgorithm) {
  for_each_algorithm([](const Forced& forced) {
    if (reduces(forced.op)) {
      Job job(forced.options);
      expect_exact_average<std::int8_t>(job, forced.op, UCC_DT_INT8);
      expect_exact_average<std::uint16_t>(job, forced.op, UCC_DT_UINT16);
      expect_exact_average<std::int32_t>(job, forced.op, UCC_DT_INT32);
      expect_exact_average<std::int64_t>(job, forced.op, UCC_DT_INT64);
      expect_exact_average<std::uint64_t>(job, forced.op, UCC_DT_UINT64);
    }
  });
}

TEST(IntegerAverage, IsExactWhereTheRemaindersOutgrowTheType) {
  for (const Rank size : {16, 17, 257}) {
    Job job({.size = size});
    expect_exact_average<std::uint8_t>(job, Op::allreduce, UCC_DT_UINT8);
    expect_exact_average<std::int16_t>(job, Op::reduce, UCC_DT_INT16);
  }
}

// One rank has two neighbouring counts the other way round, so the total is the same.
void expect_swapped_counts_to_fail(Job& job, Op op, Rank odd_rank, Rank first_swapped) {
  const TeamHandles team = job.make_team(all_ranks(job.size()));
  std::vector values(job.size(), std::vector<int>(64));
  std::vector<ucc_coll_req_h> requests;
  for (Rank rank = 0; rank < job.size(); ++rank) {
    std::array<std::uint32_t, faulty_size> counts{1, 2, 3, 4, 5};
    if (rank == odd_rank) {
      std::swap(counts[first_swapped], counts[first_swapped + 1]);
    }
    ucc_coll_args_t args = call_of(coll_type_of(op), {}, {}, UCC_COLL_ARGS_FLAG_IN_PLACE);
    args.dst.info_v = {values[rank].data(), reinterpret_cast<ucc_count_t*>(counts.data()), nullptr,
                       UCC_DT_INT32};
    if (op == Op::reduce_scatter) {  // In place the first blocks are as long for either total.
      args.dst.info = info_of({values[rank].data(), 2 * job.size() - (rank == odd_rank ? 1U : 0U)});
    }
    requests.push_back(start(args, team[rank]));
  }
  for (ucc_coll_req_h request : requests) {
    job.progress_until([&] { return ucc_collective_test(request) != UCC_INPROGRESS; },
                       /*patience_seconds=*/20);
    EXPECT_EQ(ucc_collective_test(request), UCC_ERR_INVALID_PARAM);
    ucc_collective_finalize(request);
  }
}

TEST(Counts, ThatDifferInOrderAloneFailOnEveryRank) {
  for_each_algorithm([](const Forced& forced) {
    const bool is_hier = forced.choice.starts_with("hier/");
    const Op op = is_hier && forced.op == Op::allgather ? Op::allgatherv : forced.op;
    if (has_agreed_counts(op) || op == Op::reduce_scatter) {
      Job job(forced.options);
      for (Rank first = 0; first + 1 < job.size(); ++first) {
        expect_swapped_counts_to_fail(job, op, 0, first);
        expect_swapped_counts_to_fail(job, op, job.size() - 1, first);
      }
    }
  });
}

TEST(Counts, ThatDifferAreNamedByTheCheck) {
  Job job({.size = faulty_size, .settings = {{"CHECK", "y"}}});
  for (const Op op : {Op::allgatherv, Op::reduce_scatterv}) {
    EXPECT_THAT(
        log_of([&] { expect_swapped_counts_to_fail(job, op, 0, 2); }),
        testing::ContainsRegex("rank . passed 1[26] bytes for rank ., which expects 1[26]"));
  }
}

}  // namespace
}  // namespace stretto::test
