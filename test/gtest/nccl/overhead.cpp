// Times an allreduce through tl/nccl against a direct call of NCCL, on two ranks that NCCL takes
// for separate nodes. The rounds are interleaved, and each result is checked.
#include <algorithm>
#include <array>

#include "base/clock.h"
#include "components/tl/nccl/library.h"
#include "nccl/rig.h"

namespace stretto::test {
namespace {

constexpr int calls = 20;  // Floats can double this often without rounding.
constexpr int rounds = 21;

// Microseconds for each call.
struct Times {
  std::vector<double> host;
  std::vector<double> stream;
};

double median(std::vector<double> values) {
  std::ranges::sort(values);
  return values[values.size() / 2];
}

void time_round(const VectorRank& self, std::size_t count, const std::function<void()>& enqueue,
                Times& times) {
  void* data = self.allreduce(count).dst.info.buffer;
  std::vector<float> values(count, 1);
  must(cudaMemcpy(data, values.data(), count * sizeof(float), cudaMemcpyDefault));
  must(cudaDeviceSynchronize());
  self.member.oob_barrier();
  const double start = now();
  enqueue();
  times.host.push_back((now() - start) * 1e6 / calls);
  must(cudaStreamSynchronize(self.stream));
  times.stream.push_back((now() - start) * 1e6 / calls);
  must(cudaMemcpy(values.data(), data, count * sizeof(float), cudaMemcpyDefault));
  require(std::ranges::count(values, float{1 << calls}) == std::ssize(values), "a wrong result");
}

void compare(const VectorRank& self, nccl::Handle handle, std::size_t count, bool replays) {
  const ucc_coll_args_t args = self.allreduce(count, UCC_DT_FLOAT32);
  std::vector<ucc_coll_req_h> requests;
  const auto finish = [&] {
    for (ucc_coll_req_h request : std::exchange(requests, {})) {
      launch::check(self.finish(request), "allreduce");
    }
  };
  std::array<std::function<void()>, 2> ways;
  ways[0] = [&] {
    for (int call = 0; call < calls; ++call) {
      void* data = args.dst.info.buffer;
      nccl::check(nccl::library().all_reduce(data, data, count, nccl::Type::float32,
                                             nccl::Operator::sum, handle, self.stream),
                  "allreduce");
    }
  };
  ways[1] = [&] {
    for (int call = 0; call < calls; ++call) {
      requests.push_back(self.post(args));
    }
  };
  for (std::function<void()>& way : std::span(ways.data(), replays ? ways.size() : 0)) {
    way = [&self, graph = capture(self.stream, way)] {
      must(cudaGraphLaunch(graph.get(), self.stream));
    };
  }
  std::array<Times, 2> times;
  for (int turn = 0; turn < 2 * rounds; ++turn) {
    const int way = (turn + turn / 2) % 2;
    time_round(self, count, ways[way], times[way]);
    finish();
  }
  if (self.member.rank() == 0) {
    fmt::print("{:>9} {:<7}{:>11.1f}{:>11.1f}{:>13.1f}{:>11.1f}{:>8.2f}\n", count * sizeof(float),
               replays ? "graph" : "eager", median(times[0].host), median(times[1].host),
               median(times[0].stream), median(times[1].stream),
               median(times[0].stream) / median(times[1].stream));
    std::fflush(stdout);
  }
}

int run(const ucc_oob_coll_t& oob) {
  place_on(oob.oob_ep, oob.oob_ep);
  require(count_gpus() > 0, "no GPU is usable");
  require(nccl::open_library(), "libnccl.so.2 is not on the loader's path");
  const Member member(oob);
  const VectorRank self(member);
  self.warm_up();
  std::array<nccl::UniqueId, 2> ids{};
  nccl::UniqueId own{};
  if (member.rank() == 0) {
    nccl::check(nccl::library().get_unique_id(&own), "starting NCCL");
    fmt::print("    Bytes        Host: NCCL    tl/nccl Stream: NCCL    tl/nccl   Speed\n");
  }
  launch::oob_allgather(oob, &own, ids.data(), sizeof own);
  nccl::Handle handle = nullptr;
  nccl::check(nccl::library().init_rank(&handle, 2, ids[0], static_cast<int>(member.rank())),
              "creating a communicator");
  for (const bool replays : {false, true}) {
    for (const std::size_t bytes : {kib, 64 * kib, 4 * mib}) {
      compare(self, handle, bytes / sizeof(float), replays);
    }
  }
  nccl::library().destroy(handle);
  return testing::Test::HasFailure() ? EXIT_FAILURE : EXIT_SUCCESS;
}

}  // namespace
}  // namespace stretto::test

int main() { return stretto::launch::run_local_ranks(2, stretto::test::run); }
