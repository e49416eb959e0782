// NCCL as a peer. It is loaded at run time, so that neither the build nor other runs need it.
#include <dlfcn.h>
#include <unistd.h>

#include <algorithm>
#include <cstdlib>

#include "base/hash.h"
#include "perf/job.h"
#include "perf/reference/peer.h"

namespace stretto::perf {
namespace {

// These are the same in every release of NCCL 2.
using UniqueId = std::array<char, 128>;
constexpr int float32 = 7;
constexpr int sum = 0;

template <class Signature>
Signature* find_function(const char* name) {
  static void* const library = dlopen("libnccl.so.2", RTLD_NOW);
  void* function = library != nullptr ? dlsym(library, name) : nullptr;
  if (function == nullptr) {
    fail(UCC_ERR_NOT_SUPPORTED, "--nccl needs NCCL on the library path: {}", dlerror());
  }
  return reinterpret_cast<Signature*>(function);
}

// One of NCCL's functions. It throws if it fails.
template <class... Arguments>
class Function {
 public:
  explicit Function(const char* name)
      : name_(name), function_(find_function<int(Arguments...)>(name)) {}

  void operator()(Arguments... arguments) const {
    if (const int result = function_(arguments...); result != 0) {
      fail(UCC_ERR_NO_MESSAGE, "{}: {}", name_,
           find_function<const char*(int)>("ncclGetErrorString")(result));
    }
  }

 private:
  const char* name_;
  int (*function_)(Arguments...);
};

// NCCL refuses two ranks of a host on one GPU. They then pose as separate hosts, which leaves it
// only the network between them. Returns whether they do.
bool separate_ranks_that_share_a_gpu(const Job& job) {
  std::array<char, 256> host{};
  gethostname(host.data(), host.size() - 1);
  const std::uint64_t machine = hash_of(std::string_view(host.data()));
  const std::vector<std::uint64_t> machines = job.gather(machine);
  std::vector<std::uint64_t> gpus = job.gather(mix(machine, Gpu::uuid()));
  std::ranges::sort(gpus);
  if (std::ranges::adjacent_find(gpus) == gpus.end()) {
    return false;
  }
  setenv("NCCL_HOSTID", fmt::format("rank-{}", job.rank()).c_str(), 1);
  setenv("NCCL_NET", "Socket", 1);
  if (std::ranges::count(machines, machine) == job.size()) {
    setenv("NCCL_SOCKET_IFNAME", "lo", 1);
  }
  return true;
}

class NcclPeer final : public Peer {
 public:
  explicit NcclPeer(const Job& job) : job_(job), over_tcp_(separate_ranks_that_share_a_gpu(job)) {
    Function<int*>{"ncclGetVersion"}(&version_);
    UniqueId id{};
    if (job.rank() == 0) {
      Function<UniqueId*>{"ncclGetUniqueId"}(&id);
    }
    Function<void**, int, UniqueId, int>{"ncclCommInitRank"}(
        &comm_, static_cast<int>(job.size()), job.gather(id).front(), static_cast<int>(job.rank()));
  }

  // After a failure, the other ranks would not take part.
  ~NcclPeer() override {
    if (std::uncaught_exceptions() == 0) {
      destroy_(comm_);
    }
  }

  std::string describe() const override {
    return fmt::format("{}.{}.{}{}", version_ / 10000, version_ / 100 % 100, version_ % 100,
                       over_tcp_ ? ", over TCP because ranks share a GPU" : "");
  }

  void run(Op op, const float* src, float* dst, std::size_t count) override {
    void* const stream = job_.stream();
    if (op == Op::allreduce) {
      allreduce_(src, dst, count, float32, sum, comm_, stream);
    } else if (op == Op::alltoall) {
      enqueue_alltoall(src, dst, count);
    } else if (op == Op::allgather) {
      allgather_(src, dst, count, float32, comm_, stream);
    } else if (op == Op::reduce_scatter) {
      reduce_scatter_(src, dst, count, float32, sum, comm_, stream);
    } else {
      broadcast_(dst, dst, count, float32, 0, comm_, stream);
    }
    job_.synchronize();
  }

 private:
  void enqueue_alltoall(const float* src, float* dst, std::size_t count) const {
    group_start_();
    for (int rank = 0; rank < static_cast<int>(job_.size()); ++rank) {
      send_(src + rank * count, count, float32, rank, comm_, job_.stream());
      receive_(dst + rank * count, count, float32, rank, comm_, job_.stream());
    }
    group_end_();
  }

  // The last two arguments are the communicator and the stream.
  template <class... Arguments>
  using Enqueue = Function<Arguments..., void*, void*>;

  const Job& job_;
  const bool over_tcp_;
  int version_ = 0;
  void* comm_ = nullptr;
  int (*destroy_)(void*) = find_function<int(void*)>("ncclCommDestroy");
  Function<> group_start_{"ncclGroupStart"};
  Function<> group_end_{"ncclGroupEnd"};
  Enqueue<const void*, void*, std::size_t, int, int> allreduce_{"ncclAllReduce"};
  Enqueue<const void*, void*, std::size_t, int> allgather_{"ncclAllGather"};
  Enqueue<const void*, void*, std::size_t, int, int> reduce_scatter_{"ncclReduceScatter"};
  Enqueue<const void*, void*, std::size_t, int, int> broadcast_{"ncclBroadcast"};
  Enqueue<const void*, std::size_t, int, int> send_{"ncclSend"};
  Enqueue<void*, std::size_t, int, int> receive_{"ncclRecv"};
};

}  // namespace

std::unique_ptr<Peer> make_nccl_peer(const Job& job) { return std::make_unique<NcclPeer>(job); }

}  // namespace stretto::perf
