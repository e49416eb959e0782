// The mapping of calls, types and operators onto NCCL's, run on a model of NCCL in host memory.
#include "components/tl/nccl/mapping.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <cstring>
#include <deque>
#include <functional>

#include "base/hash.h"
#include "components/tl/cuda/suits_nccl.h"
#include "components/tl/nccl/packed_sum.h"
#include "perf/reference/formats.h"

namespace stretto::nccl {
namespace {

Reduction reduction_of(ucc_datatype_t type, ucc_reduction_op_t op) { return {Datatype(type), op}; }

void assign(Bytes to, ConstBytes from) {
  ASSERT_EQ(to.size(), from.size());
  std::ranges::copy(std::vector(from.begin(), from.end()), to.begin());
}

// One rank's stream. As in NCCL, a send waits for its receive, and a group for all its operations.
class ModelStream final : public Operations {
 public:
  enum class Kind : std::uint8_t { send, receive, broadcast, gather, reduce, reduce_scatter };
  struct Operation {
    Kind kind;
    Rank peer;  // Or the root.
    ConstBytes from;
    Bytes to;
  };
  struct Stage {
    std::vector<Operation> group;
    std::function<void()> local = {};
  };

  explicit ModelStream(const Call& call) : call_(call) {}

  void send(Rank to, ConstBytes data) override { add({Kind::send, to, data, {}}); }
  void receive(Rank from, Bytes data) override { add({Kind::receive, from, {}, data}); }
  void broadcast(Rank root, ConstBytes from, Bytes to) override {
    add({Kind::broadcast, root, from, to});
  }
  void all_gather(ConstBytes from, Bytes to) override { add({Kind::gather, 0, from, to}); }
  void all_reduce(ConstBytes from, Bytes to, const NativeReduction& native) override {
    reduce(0, from, to, native);
  }
  void reduce(Rank root, ConstBytes from, Bytes to, const NativeReduction& native) override {
    add_reduction({Kind::reduce, root, from, to}, native);
  }
  void reduce_scatter(ConstBytes from, Bytes to, const NativeReduction& native) override {
    add_reduction({Kind::reduce_scatter, 0, from, to}, native);
  }
  void end_group() override { is_in_group_ = false; }

  void copy(Bytes to, ConstBytes from) override {
    add_local([=] { assign(to, from); });
  }
  void divide(Bytes values, Type /*type*/) override {
    add_local([=, this] {
      const std::array<const std::byte*, 1> sum{values.data()};
      call_.reduction.reduce_last(values, sum, call_.group.size);
    });
  }
  void reduce_terms(Bytes to, const std::byte* terms, std::size_t stride) override {
    add_local([=, this] {
      std::vector<const std::byte*> operands(call_.group.size);
      for (Rank rank = 0; rank < operands.size(); ++rank) {
        operands[rank] = terms + rank * stride;
      }
      call_.reduction.reduce_last(to, operands, call_.group.size);
    });
  }

  // The operations that may run now.
  std::vector<Operation>& open_group() {
    for (; !stages_.empty() && stages_.front().group.empty(); stages_.pop_front()) {
      if (stages_.front().local) {
        stages_.front().local();
      }
    }
    return stages_.empty() ? none_ : stages_.front().group;
  }

  bool sends_to_peers = false;

 private:
  void add(const Operation& operation) {
    sends_to_peers = sends_to_peers || operation.kind <= Kind::receive;
    if (!std::exchange(is_in_group_, true)) {
      stages_.emplace_back();
    }
    stages_.back().group.push_back(operation);
  }
  void add_reduction(const Operation& operation, const NativeReduction& native) {
    EXPECT_EQ(native.op, Operator::sum);
    EXPECT_EQ(reinterpret_cast<std::uintptr_t>(operation.from.data()) % native.element_bytes, 0);
    EXPECT_EQ(reinterpret_cast<std::uintptr_t>(operation.to.data()) % native.element_bytes, 0);
    add(operation);
  }
  void add_local(std::function<void()> step) {
    end_group();
    stages_.push_back({{}, std::move(step)});
  }

  const Call& call_;
  std::deque<Stage> stages_;
  std::vector<Operation> none_;
  bool is_in_group_ = false;
};

using Kind = ModelStream::Kind;
using Operation = ModelStream::Operation;

bool match_a_message(std::deque<ModelStream>& streams) {
  for (Rank from = 0; from < streams.size(); ++from) {
    std::vector<Operation>& sends = streams[from].open_group();
    for (auto send = sends.begin(); send != sends.end(); ++send) {
      std::vector<Operation>& receives = streams[send->peer].open_group();
      const auto receive = std::ranges::find_if(receives, [&](const Operation& other) {
        return other.kind == Kind::receive && other.peer == from;
      });
      if (send->kind == Kind::send && receive != receives.end()) {
        assign(receive->to, send->from);
        const auto index = send - sends.begin() - (&sends == &receives && receive < send ? 1 : 0);
        receives.erase(receive);
        sends.erase(sends.begin() + index);
        return true;
      }
    }
  }
  return false;
}

bool match_a_collective(std::deque<ModelStream>& streams) {
  std::vector<Operation> parts;
  std::vector<const std::byte*> terms;
  std::vector<std::byte> result;
  for (ModelStream& stream : streams) {
    if (stream.open_group().empty() || stream.open_group()[0].kind <= Kind::receive) {
      return false;
    }
    const Operation& part = parts.emplace_back(stream.open_group()[0]);
    EXPECT_TRUE(part.kind == parts[0].kind && part.peer == parts[0].peer);
    terms.push_back(part.from.data());
    result.insert(result.end(), part.from.begin(), part.from.end());
  }
  const Operation& root = parts[parts[0].peer];
  if (root.kind != Kind::gather) {
    result.assign(root.from.begin(), root.from.end());
  }
  if (root.kind >= Kind::reduce) {
    reduction_of(UCC_DT_FLOAT32, UCC_OP_SUM).reduce(result, terms);
  }
  for (Rank rank = 0; rank < streams.size(); ++rank) {
    const Bytes to = parts[rank].to;
    if (root.kind == Kind::reduce_scatter) {
      assign(to, Bytes(result).subspan(rank * to.size(), to.size()));
    } else if (root.kind != Kind::reduce || !to.empty()) {
      assign(to, result);
    }
    streams[rank].open_group().erase(streams[rank].open_group().begin());
  }
  return true;
}

// One collective of floats on all ranks. Odd ranks work in place, and rank 0 is misaligned.
class ModelCall {
 public:
  static constexpr Rank root = 1;

  ModelCall(Op op, Rank ranks, std::size_t count) : op_(op), ranks_(ranks), count_(count) {
    for (Rank rank = 0; rank < ranks; ++rank) {
      calls.push_back(make_call(rank));
    }
  }

  void run(Method method) {
    constexpr std::size_t scratch_bytes = 256;
    std::deque<ModelStream> streams;
    for (const Call& call : calls) {
      map_collective(call, method,
                     {allocate(scratch_bytes), allocate(temporary_bytes(call, method))},
                     streams.emplace_back(call));
      EXPECT_TRUE(!streams.back().sends_to_peers || needs_all_pairs(call, method, scratch_bytes));
    }
    while (match_a_message(streams) || match_a_collective(streams)) {
    }
    for (Rank rank = 0; rank < ranks_; ++rank) {
      ASSERT_TRUE(streams[rank].open_group().empty()) << "rank " << rank << " hangs";
      verify(rank);
    }
  }

  std::vector<Call> calls;

 private:
  bool is_one_of(std::initializer_list<Op> ops) const { return std::ranges::count(ops, op_) != 0; }
  bool exchanges() const { return is_one_of({Op::alltoall, Op::alltoallv}); }
  bool scatters() const {
    return is_one_of({Op::scatter, Op::scatterv, Op::reduce_scatter, Op::reduce_scatterv});
  }
  bool gathers() const {
    return is_one_of({Op::gather, Op::gatherv, Op::allgather, Op::allgatherv});
  }
  bool sends(Rank rank) const {
    return rank == root || !is_one_of({Op::bcast, Op::scatter, Op::scatterv});
  }
  bool receives(Rank rank) const {
    return rank == root || !is_one_of({Op::reduce, Op::gather, Op::gatherv});
  }

  std::size_t bytes_between(Rank from, Rank to) const {
    const Rank key = exchanges() ? from + to : gathers() ? from : to;
    return sizeof(float) * (has_counts_per_rank(op_) ? key % 3 * count_ : count_);
  }
  float value(Rank from, Rank to, std::size_t index) const {
    return static_cast<float>(hash_of(from, exchanges() || scatters() ? to : 0, index) % 1000);
  }

  Bytes allocate(std::size_t bytes, std::size_t shift = 0) {
    return Bytes(memory_.emplace_back(bytes + shift)).subspan(shift);
  }

  Buffer make_side(Rank rank, bool has_blocks, bool outgoing) {
    const auto bytes = [&](Rank peer) {
      return outgoing ? bytes_between(rank, peer) : bytes_between(peer, rank);
    };
    PooledArray<Bytes> blocks(has_blocks ? ranks_ : 1);
    std::size_t total = 0;
    for (Rank peer = 0; peer < blocks.size(); ++peer) {
      total += bytes(peer);
    }
    const Bytes whole = allocate(total, rank == 0 ? 1 : 0);
    for (Rank peer = 0; peer < blocks.size(); ++peer) {
      blocks[peer] = {peer == 0 ? whole.data() : std::to_address(blocks[peer - 1].end()),
                      bytes(peer)};
    }
    return has_blocks ? Buffer(std::move(blocks), whole) : Buffer(whole);
  }

  Call make_call(Rank rank) {
    Call call{.op = op_,
              .in_place = op_ == Op::bcast || (rank % 2 == 1 && sends(rank) && receives(rank)),
              .group = {rank, ranks_},
              .root = root,
              .reduction = reduction_of(UCC_DT_FLOAT32, ranks_ == 3 ? UCC_OP_AVG : UCC_OP_SUM)};
    if (sends(rank) || call.in_place) {
      call.src = make_side(rank, exchanges() || scatters(), true);
    }
    if (receives(rank)) {
      call.dst = make_side(rank, exchanges() || gathers(), false);
    }
    if (call.in_place && gathers()) {
      call.src = Buffer(call.dst.block(rank));
    } else if (call.in_place) {
      call.dst = scatters() ? Buffer(call.src.block(rank)) : call.src.same_memory();
    }
    for (Rank to = 0; to < ranks_ && sends(rank); ++to) {
      const Bytes block = exchanges() || scatters() ? call.src.block(to) : call.src.whole();
      for (std::size_t index = 0; index < block.size() / sizeof(float); ++index) {
        const float term = value(rank, to, index);
        std::memcpy(&block[index * sizeof term], &term, sizeof term);
      }
    }
    return call;
  }

  void verify(Rank rank) const {
    const Buffer& dst = calls[rank].dst;
    for (Rank from = 0; from < ranks_ && receives(rank); ++from) {
      const Bytes block = exchanges() || gathers() ? dst.block(from) : dst.whole();
      for (std::size_t index = 0; index < block.size() / sizeof(float) && sends(from); ++index) {
        float expected = reduces(op_) ? 0 : value(from, rank, index);
        for (Rank term = 0; term < ranks_ && reduces(op_); ++term) {
          expected += value(term, rank, index);
        }
        float found = 0;
        std::memcpy(&found, &block[index * sizeof found], sizeof found);
        ASSERT_EQ(found, reduces(op_) && ranks_ == 3 ? expected / 3 : expected)
            << "rank " << rank << ", block " << from << ", element " << index;
      }
    }
  }

  Op op_;
  Rank ranks_;
  std::size_t count_;
  std::deque<std::vector<std::byte>> memory_;
};

TEST(NcclMapping, EveryCollectiveGivesItsResult) {
  for (std::size_t index = 0; index < collective_count; ++index) {
    const auto op = static_cast<Op>(index);
    for (const Rank ranks : {2, 3, 5}) {
      for (const std::size_t count : {1, 7, 301}) {
        SCOPED_TRACE(fmt::format("{} of {} on {} ranks", name_of(op), count, ranks));
        if (op != Op::barrier && op != Op::fanin && op != Op::fanout) {
          ModelCall(op, ranks, count).run(Method::native);
        }
        if (reduces(op)) {
          ModelCall(op, ranks, count).run(Method::rank_order);
        }
      }
    }
  }
}

TEST(NcclMapping, NcclReducesOnlyWhatItComputesAsWeDo) {
  const auto native = [](ucc_datatype_t type, ucc_reduction_op_t op, Rank ranks = 4) {
    return native_reduction(reduction_of(type, op), ranks);
  };
  EXPECT_EQ(native(UCC_DT_BFLOAT16, UCC_OP_SUM).value().type, Type::bfloat16);
  EXPECT_EQ(native(UCC_DT_INT64, UCC_OP_MAX).value().op, Operator::max);
  EXPECT_EQ(native(UCC_DT_UINT8, UCC_OP_MIN).value().op, Operator::min);
  EXPECT_EQ(native(UCC_DT_FLOAT64, UCC_OP_PROD).value().op, Operator::product);
  EXPECT_EQ(native(UCC_DT_FLOAT64_COMPLEX, UCC_OP_SUM).value().element_bytes, sizeof(double));
  EXPECT_EQ(native(UCC_DT_FLOAT32, UCC_OP_AVG).value().op, Operator::average);
  EXPECT_TRUE(native(UCC_DT_FLOAT32, UCC_OP_AVG, 6).value().divides_afterwards);

  EXPECT_FALSE(native(UCC_DT_FLOAT32, UCC_OP_MAX));
  EXPECT_FALSE(native(UCC_DT_BFLOAT16, UCC_OP_MIN));
  EXPECT_FALSE(native(UCC_DT_INT32, UCC_OP_AVG));
  EXPECT_FALSE(native(UCC_DT_FLOAT16, UCC_OP_AVG));
  EXPECT_FALSE(native(UCC_DT_INT16, UCC_OP_SUM));
  EXPECT_FALSE(native(UCC_DT_UINT8, UCC_OP_LOR));
  EXPECT_FALSE(native(UCC_DT_INT32, UCC_OP_BXOR));
  EXPECT_FALSE(native(UCC_DT_FLOAT32_COMPLEX, UCC_OP_PROD));
}

// How many ranks accept the sum of the calls' signatures.
std::size_t accepting(const std::vector<Call>& calls) {
  Signature sum;
  for (const Call& call : calls) {
    sum.call += signature_of(call).call;
    sum.counts += signature_of(call).counts;
  }
  return std::ranges::count_if(
      calls, [&](const Call& call) { return agrees(signature_of(call), sum, calls.size()); });
}

TEST(NcclSignatures, NoRankAcceptsCallsThatDiffer) {
  for (const Op op : {Op::alltoallv, Op::gatherv, Op::scatterv}) {
    ModelCall model(op, 3, 5);
    EXPECT_EQ(accepting(model.calls), 3);
    ++model.calls[2].signature;
    EXPECT_EQ(accepting(model.calls), 0);
    --model.calls[2].signature;
    if (op == Op::scatterv) {
      model.calls[2].dst = Buffer();
    } else {
      model.calls[1].dst.set_block(op == Op::gatherv ? 2 : 0, {});
    }
    EXPECT_EQ(accepting(model.calls), 0) << name_of(op);
  }
  EXPECT_TRUE(agrees({.history = 5}, {.history = 10}, 2));
  EXPECT_FALSE(agrees({.history = 5}, {.history = 11}, 2));
  EXPECT_TRUE(agrees({.history = 5}, {.history = 11, .lacks_history = 1}, 2));
}

TEST(NcclSignatures, ATermOfAnEarlierReplayIsRefused) {
  EXPECT_TRUE(agrees({.call = 7, .number = 9}, {.call = 21, .number = 9 + 9 + 9}, 3));
  EXPECT_FALSE(agrees({.call = 7, .number = 9}, {.call = 21, .number = 9 + 9 + 1}, 3));
}

PackedSum packed(ucc_datatype_t type, Rank ranks, std::size_t bytes = 8,
                 ucc_reduction_op_t op = UCC_OP_SUM) {
  static std::vector<std::byte> vector(2 * PackedSum::max_bytes);
  Call call{.op = Op::allreduce, .group = {0, ranks}};
  call.src = Buffer(Bytes(vector).first(bytes));
  call.reduction = reduction_of(type, op);
  return packed_sum_of(call, nullptr);
}

TEST(NcclSignatures, ShortSumsArePackedWhereTheirTypeCountsTheRanksExactly) {
  for (const ucc_datatype_t type : {UCC_DT_FLOAT16, UCC_DT_BFLOAT16, UCC_DT_FLOAT32}) {
    const auto value_of = [type](std::uint64_t element) {
      float value = 0;
      perf::decode(type, bytes_of(element).data(), {&value, 1});
      return value;
    };
    for (Rank ranks = 2; ranks < 256; ++ranks) {
      EXPECT_EQ(value_of(packed(type, ranks).one), 1);
      EXPECT_EQ(value_of(packed(type, ranks).ranks), ranks);
    }
  }
  EXPECT_TRUE(packed(UCC_DT_INT8, 256).empty());
  EXPECT_FALSE(packed(UCC_DT_INT8, 2, PackedSum::max_bytes).empty());
  EXPECT_TRUE(packed(UCC_DT_INT8, 2, PackedSum::max_bytes + 1).empty());
  EXPECT_TRUE(packed(UCC_DT_INT8, 2, 8, UCC_OP_MAX).empty());
}

// How many ranks accept the sums of the signatures' bits.
std::size_t accepting_packed(const std::vector<Signature>& all) {
  const PackedSum sum = packed(UCC_DT_INT32, all.size());
  const auto total = [&all](std::uint32_t bit) {
    return std::ranges::count_if(
        all, [bit](const Signature& one) { return PackedSum::bit_of(one, bit); });
  };
  return std::ranges::count_if(all, [&](const Signature& own) {
    bool accepts = true;
    for (std::uint32_t bit = 0; bit < PackedSum::signature_bits; ++bit) {
      accepts &= sum.agrees(own, bit, total(bit), total(PackedSum::lacks_history_bit));
    }
    return accepts;
  });
}

TEST(NcclSignatures, NoRankAcceptsAPackedSumThatDiffers) {
  const Signature usual{.call = 6, .history = 5, .number = 9};
  EXPECT_EQ(accepting_packed({usual, usual, usual}), 3);
  EXPECT_EQ(accepting_packed({usual, usual, {.call = 6 + (1ULL << 63), .history = 5, .number = 9}}),
            0);
  EXPECT_EQ(accepting_packed({usual, usual, {.call = 6, .history = 5, .number = 1}}), 0);
  EXPECT_EQ(accepting_packed({usual, usual, {.call = 6, .history = 4, .number = 9}}), 0);
  EXPECT_EQ(
      accepting_packed({usual, usual, {.call = 6, .history = 4, .lacks_history = 1, .number = 9}}),
      3);
  EXPECT_EQ(
      accepting_packed({usual, usual, {.call = 7, .history = 5, .lacks_history = 1, .number = 9}}),
      0);
}

TEST(NcclInsideANode, TakesLongCallsOverPcieAndLongSumsOnASwitch) {
  using gpu::Link;
  const auto suits = [](Link link, bool has_switch, Op op, Rank ranks, std::uint64_t size) {
    return gpu::suits_nccl(link, has_switch, {.op = op, .group = {0, ranks}, .agreed_size = size});
  };
  EXPECT_TRUE(suits(Link::pcie, false, Op::allgather, 4, mib));
  EXPECT_FALSE(suits(Link::pcie, false, Op::allgather, 2, mib));
  EXPECT_FALSE(suits(Link::pcie, false, Op::allreduce, 4, kib));
  EXPECT_FALSE(suits(Link::pcie, false, Op::matmul_reduce_scatter, 4, mib));
  EXPECT_TRUE(suits(Link::nvlink, true, Op::allreduce, 8, 64 * mib));
  EXPECT_FALSE(suits(Link::nvlink, true, Op::allreduce, 8, mib));
  EXPECT_FALSE(suits(Link::nvlink, false, Op::allreduce, 8, 64 * mib));
  EXPECT_FALSE(suits(Link::same_gpu, true, Op::allreduce, 8, 64 * mib));
}

}  // namespace
}  // namespace stretto::nccl
