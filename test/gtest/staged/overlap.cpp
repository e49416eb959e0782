// Times a staged call on two ranks, whole and in chunks, beside each of its three stages alone. The
// rounds are interleaved, and each result is checked.
#include <algorithm>
#include <atomic>
#include <cstring>

#include "base/clock.h"
#include "staged/rig.h"
#include "support/calls.h"
#include "support/gpu.h"
#include "support/interleaved.h"

namespace stretto::test {
namespace {

constexpr std::size_t longest = 64 * mib;

enum Way : std::uint8_t { to_host, on_host, to_device, whole, in_chunks, plain_chunks, ways };

using Words = std::span<std::uint32_t>;

// One rank's buffers, and a team for each chunk size.
class Stages : NonMovable {
 public:
  Stages(const ucc_oob_coll_t& oob, const std::string& nodes)
      : device_(open_cuda_device(oob.oob_ep)),
        chunked_(oob, {{{"NODE_MAP", nodes}, {"TLS", "shm,ucp,self"}}}),
        unchunked_(
            oob, {{{"NODE_MAP", nodes}, {"TLS", "shm,ucp,self"}, {"STAGING_CHUNK_SIZE", "inf"}}}) {
    std::memset(pinned_result_, 0, longest);
    for (std::uint32_t index = 0; index < longest / sizeof index; ++index) {
      reinterpret_cast<std::uint32_t*>(pinned_input_)[index] = term(chunked_.rank(), index);
    }
    device_->copy({input_, longest}, {pinned_input_, longest});
    device_->synchronize();
  }

  // Milliseconds, from init until the stream has ended.
  double time(Way way, ucc_coll_type_t type, std::size_t bytes) {
    device_->copy({result_, bytes}, {pinned_result_, bytes});  // Zeros.
    device_->synchronize();
    chunked_.oob_barrier();
    const double start = now();
    if (way == to_host) {
      device_->copy({pinned_input_, bytes}, {input_, bytes});
    } else if (way == to_device) {
      device_->copy({result_, bytes}, {pinned_result_, bytes});
    } else if (way == on_host || way == plain_chunks) {
      launch::check(chunked_.run(call(type, bytes, way != on_host)), "a call");
    } else {
      return time_on_stream(way == whole ? unchunked_ : chunked_, type, bytes);
    }
    await_stream();
    const double end = now();
    if (way == on_host || way == plain_chunks) {
      verify(type, bytes, way != on_host);
    }
    return (end - start) * 1e3;
  }

 private:
  static std::uint32_t term(Rank rank, std::size_t index) { return index * (2 * rank + 1) + 1; }

  ucc_coll_args_t call(ucc_coll_type_t type, std::size_t bytes, bool on_device) const {
    ucc_coll_args_t args = call_of(type);
    args.src.info = {on_device ? input_ : pinned_input_, bytes / sizeof(std::uint32_t),
                     UCC_DT_UINT32, on_device ? UCC_MEMORY_TYPE_CUDA : UCC_MEMORY_TYPE_HOST};
    args.dst.info = args.src.info;
    args.dst.info.buffer = on_device ? result_ : pinned_result_;
    return args;
  }

  // The caller waits for the stream alone, as under PyTorch.
  double time_on_stream(const Member& member, ucc_coll_type_t type, std::size_t bytes) {
    const launch::Owned<ucc_ee> engine = launch::create_engine(member.team(), device_->stream());
    const double start = now();
    ucc_coll_req_h request = launch::init_request(call(type, bytes, true), member.team());
    launch::check(launch::post_on_stream(engine.get(), request), "a triggered post");
    await_stream();
    const double end = now();
    launch::check(member.wait(request), "a call");
    ucc_collective_finalize(request);
    verify(type, bytes, true);
    return (end - start) * 1e3;
  }

  // Device::synchronize also frees memory, which takes too long here.
  void await_stream() {
    *flag_ = 0;
    device_->copy(bytes_of(*flag_), {input_, sizeof *flag_});
    while (std::atomic_ref(*flag_).load() == 0) {
    }
  }

  void verify(ucc_coll_type_t type, std::size_t bytes, bool on_device) {
    if (on_device) {
      device_->copy({pinned_result_, bytes}, {result_, bytes});
      await_stream();
    }
    const Words got(reinterpret_cast<std::uint32_t*>(pinned_result_), bytes / sizeof got[0]);
    const std::size_t half = got.size() / 2;
    std::size_t wrong = 0;
    for (Rank block = 0; block < 2; ++block) {
      const std::size_t own = chunked_.rank() * half;
      for (std::size_t offset = 0, index = block * half; offset < half; ++offset, ++index) {
        const std::uint32_t wanted = type == UCC_COLL_TYPE_ALLREDUCE
                                         ? term(0, index) + term(1, index)
                                         : term(block, own + offset);
        wrong += std::exchange(got[index], 0) != wanted ? 1 : 0;
      }
    }
    require(wrong == 0, "{} elements are wrong", wrong);
  }

  const std::unique_ptr<Device> device_;
  const Member chunked_;
  const Member unchunked_;
  std::byte* input_ = device_->allocate(longest);
  std::byte* result_ = device_->allocate(longest);
  std::byte* pinned_input_ = device_->allocate_pinned(longest);
  std::byte* pinned_result_ = device_->allocate_pinned(longest);
  std::uint32_t* flag_ = reinterpret_cast<std::uint32_t*>(device_->allocate_pinned(sizeof *flag_));
};

// A call and the bytes of its input.
using Timed = std::pair<ucc_coll_type_t, std::size_t>;

int run(const char* nodes, bool binds, const std::vector<Timed>& calls) {
  const auto rank_main = [&](const ucc_oob_coll_t& oob) {
    require(count_gpus() > 0, "no GPU is usable");
    Stages stages(oob, nodes);
    for (const Timed& call : calls) {
      const std::vector<double> ms = interleaved_medians(
          ways, call.second < longest ? 21 : 9,
          [&](std::size_t way) { return stages.time(Way(way), call.first, call.second); });
      if (oob.oob_ep == 0) {
        fmt::print("{:<6}{:<6}{:<10}{:>4}{:>10.2f}{:>9.2f}\n", nodes, binds ? "yes" : "no",
                   call.first == UCC_COLL_TYPE_ALLREDUCE ? "allreduce" : "alltoall",
                   call.second / mib, fmt::join(ms, ""), ms[whole] / ms[in_chunks]);
        std::fflush(stdout);
      }
    }
    return EXIT_SUCCESS;
  };
  return launch::run_local_ranks(2, rank_main, {.bind = binds});
}

}  // namespace
}  // namespace stretto::test

int main() {
  using namespace stretto::test;
  setenv("UCX_TLS", "tcp,self", 1);
  fmt::print(
      "Nodes Bound Call       MiB   To host Host call To device     Whole    Chunks     Plain  "
      "Speedup\n");
  const Timed long_sum{UCC_COLL_TYPE_ALLREDUCE, longest};
  const std::vector<Timed> all{
      {UCC_COLL_TYPE_ALLREDUCE, longest / 4}, long_sum, {UCC_COLL_TYPE_ALLTOALL, longest}};
  for (const char* nodes : {"0,0", "0,1"}) {
    for (const bool binds : {false, true}) {
      if (const int status = run(nodes, binds, binds ? std::vector{long_sum} : all)) {
        return status;
      }
    }
  }
}
