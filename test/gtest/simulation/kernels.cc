// The internode kernels, unchanged, for the host's compiler. The suffix keeps this file from
// clang-tidy, which does not see the stand-ins.
#include "simulation/cluster.h"
#include "simulation/intrinsics.h"

namespace stretto::gpu {

// A block's dynamic shared memory, under the names that the kernels give it. g++ 12 calls the
// initialiser of a local `extern thread_local` even if there is none, so these are not constant.
alignas(128) thread_local std::byte copy_kernel_memory[simulation::shared_bytes]{
    static_cast<std::byte>(blockDim.x)};
namespace {
thread_local std::uint32_t counters[simulation::shared_bytes / sizeof(std::uint32_t)]{blockDim.x};
}

}  // namespace stretto::gpu

#include "components/tl/cuda/ep/internode/combine.cu"
#include "components/tl/cuda/ep/internode/dispatch.cu"
#include "components/tl/cuda/ep/internode/node_layout.cu"
#include "components/tl/cuda/ep/internode/plan.cu"
#include "components/tl/cuda/ep/internode/trial.cu"
