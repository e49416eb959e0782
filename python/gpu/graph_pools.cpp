#include "gpu/graph_pools.h"

#include <c10/cuda/CUDAStream.h>

#include <atomic>
#include <mutex>
#include <thread>
#include <vector>

namespace stretto::python {
namespace {

// Torch's own ids have a zero in one half.
constexpr c10::CaptureId_t graph_id_mark = 0x47726170;

// One of our pools, and the graphs' pool that it follows. Torch lets one thread at a time into a
// pool, so each thread has its own.
struct GraphPool {
  c10::DeviceIndex device;
  c10::MempoolId_t of_graphs;
  std::thread::id thread;
  c10::MempoolId_t id;
};

// The mutex is never held around a call of torch's.
struct GraphPools {
  std::vector<GraphPool> copy() {
    const std::lock_guard lock(mutex);
    return open;
  }

  bool remove(c10::MempoolId_t id) {
    const std::lock_guard lock(mutex);
    return std::erase_if(open, [&](const GraphPool& pool) { return pool.id == id; }) != 0;
  }

  std::mutex mutex;
  std::vector<GraphPool> open;
  std::atomic<c10::CaptureId_t> made = 0;
};

GraphPools& graph_pools() {
  static auto* const all = new GraphPools;  // Graphs may be freed at any time during exit.
  return *all;
}

// Torch tells which pool is in use only by reporting an allocation.
c10::MempoolId_t current_pool(c10::DeviceIndex device) {
  thread_local c10::MempoolId_t latest;
  static std::once_flag attached;
  std::call_once(attached, [] {
    allocator::attachAllocatorTraceTracker([](const allocator::TraceEntry& event) {
      if (event.action_ == allocator::TraceEntry::ALLOC) {
        latest = event.mempool_;
      }
    });
  });
  allocator::raw_delete(
      allocator::raw_alloc_with_stream(1, c10::cuda::getCurrentCUDAStream(device)));
  return latest;
}

bool has_graphs(const GraphPool& pool) {
  try {
    return allocator::getPoolUseCount(pool.device, pool.of_graphs) != 0;
  } catch (const c10::Error&) {  // Torch has freed that pool, and forgotten its id.
    return false;
  }
}

}  // namespace

bool is_capturing(c10::DeviceIndex device) {
  cudaStreamCaptureStatus status = cudaStreamCaptureStatusNone;
  C10_CUDA_CHECK(cudaStreamIsCapturing(c10::cuda::getCurrentCUDAStream(device), &status));
  return status != cudaStreamCaptureStatusNone;
}

c10::MempoolId_t pool_beside_graph(c10::DeviceIndex device,
                                   const std::shared_ptr<allocator::CUDAAllocator>& source) {
  GraphPool wanted{device, current_pool(device), std::this_thread::get_id(), {}};
  for (const GraphPool& pool : graph_pools().copy()) {
    if (pool.device == device && pool.of_graphs == wanted.of_graphs &&
        pool.thread == wanted.thread) {
      return pool.id;
    }
  }
  wanted.id = {graph_id_mark, ++graph_pools().made};
  allocator::createOrIncrefPool(device, wanted.id, source);
  const std::lock_guard lock(graph_pools().mutex);
  graph_pools().open.push_back(wanted);
  return wanted.id;
}

void close_pools_of_freed_graphs() {
  for (const GraphPool& pool : graph_pools().copy()) {
    if (!has_graphs(pool) && graph_pools().remove(pool.id)) {
      allocator::releasePool(pool.device, pool.id);
    }
  }
}

}  // namespace stretto::python
