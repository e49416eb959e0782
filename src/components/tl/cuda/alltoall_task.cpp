#include <algorithm>

#include "components/tl/cuda/kernel_task.h"
#include "components/tl/cuda/kernels/alltoall.h"

namespace stretto::gpu {
namespace {

class AlltoallTask : public KernelTask {
 public:
  using KernelTask::KernelTask;

 private:
  void enqueue() override {
    constexpr std::uint64_t least_bytes_per_block = 32 * kib;
    const Call& args = call();
    AlltoallParams params{.fabric = binding().fabric_for(args),
                          .offer = binding().arenas().offer(AlltoallPort{args.dst.data()}),
                          .source = args.src.data(),
                          .block_bytes = args.dst.block(0).size()};
    if (args.in_place) {
      params.offer.needed_bytes = unlimited;
    }
    const std::uint64_t blocks = std::clamp<std::uint64_t>(args.dst.size() / least_bytes_per_block,
                                                           1, binding().blocks_for(0));
    launch(alltoall_kernel(), params, binding().mover_shape(blocks));
  }
};

}  // namespace

std::unique_ptr<Task> make_alltoall(Team& team, Call& call, Binding& binding) {
  if (call.dst.size() != 0) {
    binding.device().require_reachable(call.src.data(), "the source");
    binding.device().require_reachable(call.dst.data(), "the destination");
  }
  return std::make_unique<AlltoallTask>(team, call, binding);
}

}  // namespace stretto::gpu
