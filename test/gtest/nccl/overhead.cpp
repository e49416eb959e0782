// Times an allreduce through tl/nccl against a direct call of NCCL, on two ranks that NCCL takes
// for separate nodes. The rows in between add tl/nccl's steps to the direct call, one by one. The
// rounds are interleaved, and each result is checked.
#include <algorithm>
#include <array>

#include "base/clock.h"
#include "component/call.h"
#include "components/cuda/wrappers.h"
#include "components/tl/nccl/kernels.h"
#include "components/tl/nccl/library.h"
#include "nccl/rig.h"
#include "support/interleaved.h"

namespace stretto::test {
namespace {

constexpr int calls = 20;  // Floats can double this often without rounding.

// Up to `init`, each way does what the one before it does, and more.
enum Way : std::uint8_t { direct, first_kernel, comparison, event, post, init, two_sums, ways };
constexpr std::array<const char*, ways> way_names{
    "NCCL",           "+ the first kernel", "+ comparing, last kernel", "+ the event",
    "tl/nccl's post", "+ its init",         "NCCL + a second sum"};

// One rank's means to make the calls in every way.
class Caller : NonMovable {
 public:
  explicit Caller(const VectorRank& self) : self_(self) {
    std::array<nccl::UniqueId, 2> ids{};
    nccl::UniqueId own{};
    if (self.member.rank() == 0) {
      nccl::check(nccl::library().get_unique_id(&own), "starting NCCL");
    }
    launch::oob_allgather(self.member.oob(), &own, ids.data(), sizeof own);
    nccl::check(
        nccl::library().init_rank(&handle_, 2, ids[0], static_cast<int>(self.member.rank())),
        "creating a communicator");
    must(nccl::load_kernels());
    must(cudaMalloc(reinterpret_cast<void**>(&params_.state), sizeof(nccl::DeviceState)));
    must(cudaMemset(params_.state, 0, sizeof(nccl::DeviceState)));
    must(cudaMallocHost(reinterpret_cast<void**>(&params_.status), sizeof(nccl::HostStatus)));
    *params_.status = {};
  }
  ~Caller() { nccl::library().destroy(handle_); }

  void prepare(Way way, const ucc_coll_args_t& args) {
    const Bytes vector(static_cast<std::byte*>(args.dst.info.buffer),
                       args.dst.info.count * sizeof(float));
    Call sum{.op = Op::allreduce, .group = {0, 2}};
    sum.src = Buffer(vector);
    sum.dst = Buffer(vector);
    sum.reduction = {Datatype(UCC_DT_FLOAT32), UCC_OP_SUM};
    params_.packed = nccl::packed_sum_of(sum, static_cast<std::byte*>(packing_buffer_.get()));
    for (int call = 0; way == post && call < calls; ++call) {
      requests_.push_back(launch::init_request(args, self_.member.team()));
    }
  }

  void enqueue(Way way, const ucc_coll_args_t& args) {
    for (int call = 0; call < calls; ++call) {
      if (way == init) {
        requests_.push_back(self_.post(args));
      } else if (way == post) {
        self_.engine.post(requests_[call]);
      } else {
        call_directly(way, args.dst.info);
      }
    }
  }

  void finish() {
    for (ucc_coll_req_h request : std::exchange(requests_, {})) {
      launch::check(self_.finish(request), "allreduce");
    }
    require(params_.status->has_mismatch == 0, "the signatures differ");
  }

 private:
  void sum(const void* from, void* to, std::size_t count, nccl::Type type) const {
    nccl::check(nccl::library().all_reduce(from, to, count, type, nccl::Operator::sum, handle_,
                                           self_.stream),
                "allreduce");
  }

  void call_directly(Way way, const ucc_coll_buffer_info_t& vector) const {
    const auto has = [way](Way step) { return way >= step && way != two_sums; };
    const nccl::PackedSum& packed = params_.packed;
    if (has(first_kernel)) {
      must(nccl::launch_begin(params_, self_.stream));
    }
    if (has(comparison) && !packed.empty()) {
      sum(packed.buffer, packed.buffer, nccl::PackedSum::signature_bits + vector.count,
          nccl::Type::float32);
    } else if (way >= comparison) {
      nccl::check(nccl::library().group_start(), "starting a group");
      sum(&params_.state->own, &params_.state->sum, sizeof(nccl::Signature) / sizeof(std::uint64_t),
          nccl::Type::uint64);
      sum(vector.buffer, vector.buffer, vector.count, nccl::Type::float32);
      nccl::check(nccl::library().group_end(), "ending a group");
    } else {
      sum(vector.buffer, vector.buffer, vector.count, nccl::Type::float32);
    }
    if (has(comparison)) {
      must(nccl::launch_end(params_, self_.stream));
    }
    if (has(event)) {
      must(cudaEventRecord(event_.get(), self_.stream));
    }
  }

  const VectorRank& self_;
  nccl::Handle handle_ = nullptr;
  nccl::CallParams params_{.signature = {.call = 1},
                           .terms = 2,
                           .completion_id = 1,
                           .timeout_seconds = 0,
                           .halts = false};
  std::shared_ptr<void> packing_buffer_ =
      allocate(self_.member, Memory::ordinary, nccl::PackedSum::buffer_bytes);
  gpu::Event event_ = gpu::make_event();
  std::vector<ucc_coll_req_h> requests_;
};

enum class Timed : std::uint8_t { host, stream, replay };

// Microseconds for each call, in each way.
std::vector<double> measure(const VectorRank& self, Caller& caller, std::size_t bytes,
                            Timed timed) {
  const ucc_coll_args_t args = self.allreduce(bytes / sizeof(float), UCC_DT_FLOAT32);
  std::vector<std::shared_ptr<CUgraphExec_st>> graphs;
  for (int way = 0; timed == Timed::replay && way < ways; ++way) {
    caller.prepare(Way(way), args);
    graphs.push_back(capture(self.stream, [&] { caller.enqueue(Way(way), args); }));
    caller.finish();
  }
  const auto time = [&](std::size_t way) {
    std::vector<float> values(args.dst.info.count, 1);
    must(cudaMemcpy(args.dst.info.buffer, values.data(), bytes, cudaMemcpyDefault));
    must(cudaDeviceSynchronize());
    if (graphs.empty()) {
      caller.prepare(Way(way), args);
    }
    self.member.oob_barrier();
    const double start = now();
    graphs.empty() ? caller.enqueue(Way(way), args)
                   : must(cudaGraphLaunch(graphs[way].get(), self.stream));
    const double posted = now();
    must(cudaStreamSynchronize(self.stream));
    const double end = timed == Timed::host ? posted : now();
    caller.finish();
    must(cudaMemcpy(values.data(), args.dst.info.buffer, bytes, cudaMemcpyDefault));
    require(std::ranges::count(values, float{1 << calls}) == std::ssize(values), "a wrong result");
    return (end - start) * 1e6 / calls;
  };
  return interleaved_medians(ways, bytes <= kib ? 51 : 21, [&](std::size_t way) {
    time(way);  // Each communicator has a thread, which falls asleep while the other is in use.
    return time(way);
  });
}

int run(const ucc_oob_coll_t& oob) {
  place_on(oob.oob_ep, oob.oob_ep);
  require(count_gpus() > 0, "no GPU is usable");
  require(nccl::open_library(), "libnccl.so.2 is not on the loader's path");
  const Member member(oob);
  const VectorRank self(member);
  self.warm_up();
  Caller caller(self);
  const std::array columns{
      measure(self, caller, kib, Timed::host), measure(self, caller, kib, Timed::stream),
      measure(self, caller, kib, Timed::replay), measure(self, caller, 64 * kib, Timed::replay),
      measure(self, caller, 256 * kib, Timed::replay)};
  if (member.rank() == 0) {
    fmt::print("{:<25}{:>13}{:>13}{:>13}{:>13}{:>13}\n", "Microseconds", "Post, 1K", "Stream, 1K",
               "Replay, 1K", "Replay, 64K", "Replay, 256K");
    for (std::size_t way = 0; way < ways; ++way) {
      fmt::print("{:<25}", way_names[way]);
      for (const std::vector<double>& column : columns) {
        fmt::print("{:>13.1f}", column[way]);
      }
      fmt::print("\n");
    }
    std::fflush(stdout);
  }
  return testing::Test::HasFailure() ? EXIT_FAILURE : EXIT_SUCCESS;
}

}  // namespace
}  // namespace stretto::test

int main() { return stretto::launch::run_local_ranks(2, stretto::test::run); }
