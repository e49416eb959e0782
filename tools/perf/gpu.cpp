#include "perf/gpu.h"

#include <cuda_runtime_api.h>

#include "base/error.h"

namespace stretto::perf {
namespace {

cudaDeviceProp current_properties() {
  int device = 0;
  cudaDeviceProp properties{};
  check_cuda(cudaGetDevice(&device), "finding the GPU");
  check_cuda(cudaGetDeviceProperties(&properties, device), "describing the GPU");
  return properties;
}

}  // namespace

void check_cuda(int error, std::string_view action) {
  if (error != cudaSuccess) {
    fail(UCC_ERR_NO_RESOURCE, "{}: {}", action, cudaGetErrorString(cudaError_t(error)));
  }
}

Gpu::Gpu(unsigned local_rank) {
  int devices = 0;
  check_cuda(cudaGetDeviceCount(&devices), "no GPU is usable");
  check_cuda(cudaSetDevice(static_cast<int>(local_rank) % devices), "choosing a GPU");
  cudaStream_t stream = nullptr;
  check_cuda(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking), "making a stream");
  stream_ = stream;
}

Gpu::~Gpu() { cudaStreamDestroy(static_cast<cudaStream_t>(stream_)); }

void Gpu::synchronize() const {
  check_cuda(cudaStreamSynchronize(static_cast<cudaStream_t>(stream_)), "waiting for the stream");
}

std::string Gpu::name() { return current_properties().name; }

std::string Gpu::uuid() {
  const cudaUUID_t uuid = current_properties().uuid;
  return {uuid.bytes, sizeof uuid.bytes};
}

int Gpu::count() {
  int devices = 0;
  check_cuda(cudaGetDeviceCount(&devices), "counting GPUs");
  return devices;
}

void* Gpu::allocate(std::size_t bytes, ucc_memory_type_t memory) {
  // Peers reach an allocation of whole large pages faster, and PyTorch's allocator rounds so too.
  constexpr std::size_t large_page = 2 * mib;
  bytes = bytes > large_page ? round_up(bytes, large_page) : bytes;
  void* pointer = nullptr;
  check_cuda(memory == UCC_MEMORY_TYPE_CUDA_MANAGED
                 ? cudaMallocManaged(&pointer, bytes, cudaMemAttachGlobal)
                 : cudaMalloc(&pointer, bytes),
             fmt::format("allocating {} bytes on the GPU", bytes));
  return pointer;
}

void Gpu::free(void* pointer) { cudaFree(pointer); }

void Gpu::copy(void* to, const void* from, std::size_t bytes) {
  // A plain cudaMemcpy from pageable memory may return before the data has reached the device.
  enqueue_copy(to, from, bytes, cudaStreamPerThread);
  check_cuda(cudaStreamSynchronize(cudaStreamPerThread), "finishing a copy");
}

void Gpu::enqueue_copy(void* to, const void* from, std::size_t bytes, void* stream) {
  check_cuda(cudaMemcpyAsync(to, from, bytes, cudaMemcpyDefault, static_cast<cudaStream_t>(stream)),
             "starting a copy");
}

std::function<void()> Gpu::capture(void* stream, const std::function<void()>& body) {
  cudaGraph_t graph = nullptr;
  cudaGraphExec_t ready = nullptr;
  check_cuda(cudaStreamBeginCapture(static_cast<cudaStream_t>(stream), cudaStreamCaptureModeGlobal),
             "starting a capture");
  body();
  check_cuda(cudaStreamEndCapture(static_cast<cudaStream_t>(stream), &graph), "ending a capture");
  check_cuda(cudaGraphInstantiate(&ready, graph, 0), "instantiating a graph");
  cudaGraphDestroy(graph);
  return [owned = std::shared_ptr<CUgraphExec_st>(ready, cudaGraphExecDestroy), stream] {
    check_cuda(cudaGraphLaunch(owned.get(), static_cast<cudaStream_t>(stream)),
               "replaying a graph");
  };
}

bool Gpu::is_idle(void* stream) {
  return cudaStreamQuery(static_cast<cudaStream_t>(stream)) != cudaErrorNotReady;
}

}  // namespace stretto::perf
