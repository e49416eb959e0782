// Takes the place of gpu.cpp in a build without CUDA.
#include "base/error.h"
#include "perf/gpu.h"

namespace stretto::perf {
namespace {

[[noreturn]] void refuse() { fail(UCC_ERR_NOT_SUPPORTED, "no GPU is usable: built without CUDA"); }

}  // namespace

Gpu::Gpu(unsigned /*local_rank*/) { refuse(); }
Gpu::~Gpu() = default;
void Gpu::synchronize() const { refuse(); }
int Gpu::count() { refuse(); }
std::string Gpu::name() { refuse(); }
std::string Gpu::uuid() { refuse(); }
void* Gpu::allocate(std::size_t /*bytes*/, ucc_memory_type_t /*memory*/) { refuse(); }
void Gpu::free(void* /*pointer*/) { refuse(); }
void Gpu::copy(void* /*to*/, const void* /*from*/, std::size_t /*bytes*/) { refuse(); }
void Gpu::enqueue_copy(void* /*to*/, const void* /*from*/, std::size_t /*bytes*/,
                       void* /*stream*/) {
  refuse();
}
std::function<void()> Gpu::capture(void* /*stream*/, const std::function<void()>& /*body*/) {
  refuse();
}
bool Gpu::is_idle(void* /*stream*/) { refuse(); }

}  // namespace stretto::perf
