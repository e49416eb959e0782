// Takes the place of the CUDA code in a build without it. Making a Gpu has failed before this can.
#include "perf/ep/cuda.h"
#include "perf/ep/stopwatch.h"

namespace stretto::perf::ep {
namespace {

[[noreturn]] void lack_cuda() { fail(UCC_ERR_NOT_SUPPORTED, "this build has no CUDA"); }

}  // namespace

std::shared_ptr<void> allocate_chunked(std::size_t /*bytes*/) { lack_cuda(); }

std::unique_ptr<Stopwatch> make_gpu_stopwatch(const Job& /*job*/) { lack_cuda(); }

}  // namespace stretto::perf::ep
