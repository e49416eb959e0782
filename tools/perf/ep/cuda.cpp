#include "perf/ep/cuda.h"

#include <cuda.h>
#include <cuda_runtime_api.h>

#include "base/error.h"
#include "perf/gpu.h"

namespace stretto::perf::ep {
namespace {

// The driver is found through the runtime, so that the program also starts where there is none.
template <class Function, class... Args>
CUresult call_driver(const char* name, Args... args) {
  void* function = nullptr;
#if CUDART_VERSION < 13000
  cudaGetDriverEntryPoint(name, &function, cudaEnableDefault);
#else
  cudaGetDriverEntryPointByVersion(name, &function, CUDA_VERSION / 1000 * 1000, cudaEnableDefault);
#endif
  return function == nullptr ? CUDA_ERROR_NOT_FOUND
                             : reinterpret_cast<Function*>(function)(args...);
}

template <class Function, class... Args>
void check_driver(const char* name, Args... args) {
  if (const CUresult result = call_driver<Function>(name, args...); result != CUDA_SUCCESS) {
    fail(UCC_ERR_NO_RESOURCE, "{} failed with CUDA error {}", name, static_cast<int>(result));
  }
}

#define DRIVER(how, function, ...) how<decltype(function)>(#function, __VA_ARGS__)

}  // namespace

std::shared_ptr<void> allocate_chunked(std::size_t bytes) {
  CUmemAllocationProp properties{};
  properties.type = CU_MEM_ALLOCATION_TYPE_PINNED;
  properties.location.type = CU_MEM_LOCATION_TYPE_DEVICE;
  check_cuda(cudaGetDevice(&properties.location.id), "finding the GPU");
  std::size_t chunk = 0;
  DRIVER(check_driver, cuMemGetAllocationGranularity, &chunk, &properties,
         CU_MEM_ALLOC_GRANULARITY_MINIMUM);

  // The middle of the memory falls on a seam.
  const std::size_t half = round_up(bytes / 2 + 1, 256);
  const std::size_t span = 2 * round_up(half, chunk);
  CUdeviceptr base = 0;
  DRIVER(check_driver, cuMemAddressReserve, &base, span, 0U, 0U, 0U);
  for (std::size_t offset = 0; offset < span; offset += chunk) {
    CUmemGenericAllocationHandle piece = 0;
    DRIVER(check_driver, cuMemCreate, &piece, chunk, &properties, 0U);
    DRIVER(check_driver, cuMemMap, base + offset, chunk, 0U, piece, 0U);
    DRIVER(check_driver, cuMemRelease, piece);
  }
  CUmemAccessDesc access{};
  access.location = properties.location;
  access.flags = CU_MEM_ACCESS_FLAGS_PROT_READWRITE;
  DRIVER(check_driver, cuMemSetAccess, base, span, &access, 1U);

  return {reinterpret_cast<void*>(base + span / 2 - half), [=](void* /*start*/) {
            cudaDeviceSynchronize();
            for (std::size_t offset = 0; offset < span; offset += chunk) {
              DRIVER(call_driver, cuMemUnmap, base + offset, chunk);
            }
            DRIVER(call_driver, cuMemAddressFree, base, span);
          }};
}

}  // namespace stretto::perf::ep
