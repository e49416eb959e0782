// Peer-visible tensors come from pools of torch's allocator, so that streams and record_stream work
// as for any tensor.
//
// Torch frees nothing of a pool that is still open. So to give memory back, a pool is closed and a
// new one takes its place. Torch then frees each of the old one's segments once it is idle.
#include <ATen/Context.h>
#include <ATen/ops/empty.h>
#include <c10/core/DeviceGuard.h>
#include <c10/cuda/CUDAGraphsC10Utils.h>
#include <c10/util/ScopeExit.h>
#include <stretto/memory.h>
#include <torch/csrc/cuda/CUDAPluggableAllocator.h>

#include <array>
#include <atomic>
#include <bit>
#include <map>
#include <mutex>
#include <vector>

#include "csrc/context.h"
#include "gpu/cache_watch.h"
#include "gpu/graph_pools.h"
#include "gpu/memory.h"

namespace stretto::python {
namespace {

// Torch packs smaller tensors into shared segments by itself.
constexpr std::size_t large_tensor_bytes = std::size_t{10} << 20;
constexpr std::size_t allowance_bytes = std::size_t{256} << 20;
// Torch's own ids have a zero in one half.
constexpr c10::CaptureId_t own_id_mark = 0x53747265;

// One pool of torch's allocator. Large tensors have a pool for each power of two, so that none
// keeps a much larger segment alive.
struct Pool {
  c10::DeviceIndex device;
  int size_class;
  c10::MempoolId_t id{};
};

// A thread's state between enter_pool and leave_pool.
struct Scope {
  std::optional<Pool> pool;
  // They keep a pool that is closed in the middle of an allocation from vanishing under it.
  std::vector<void*> anchors;
  bool is_captured = false;
};

// The bytes in the pools of one GPU.
struct Usage {
  std::atomic<std::size_t> held = 0;
  std::atomic<std::size_t> live = 0;
  std::atomic<std::size_t> peak = 0;
};

// The process's pools. Torch lets one thread at a time into a pool. The mutex is never held around
// a call of torch's.
struct Pools {
  std::mutex mutex;
  std::vector<Pool> vacant;
  std::map<c10::MempoolId_t, std::size_t> segments;  // Of each pool that has any, closed or not.
  std::atomic<c10::CaptureId_t> made = 0;
  std::array<Usage, C10_COMPILE_TIME_MAX_GPUS> usage;
};

Pools& pools() {
  static auto* const all = new Pools;  // Tensors may be freed at any time during exit.
  return *all;
}

thread_local std::vector<Scope> scopes;
thread_local bool is_making_room = false;

void* allocate_segment(std::size_t bytes, int device, cudaStream_t stream);

void* allocate_in_library(std::size_t bytes, int /*device*/, cudaStream_t /*stream*/) {
  void* data = nullptr;
  stretto_mem_alloc(context(), bytes, UCC_MEMORY_TYPE_CUDA, &data);
  return data;
}

// Torch counts on freeing to wait for the segment's stream, as cudaFree does.
void free_segment(void* data, std::size_t bytes, int device, cudaStream_t stream) {
  c10::cuda::getStreamFromExternal(stream, static_cast<c10::DeviceIndex>(device))
      .unwrap()
      .synchronize();
  stretto_mem_free(context(), data);
  pools().usage[device].held -= bytes;
}

// It runs under torch's lock for that GPU.
void count_usage(const allocator::TraceEntry& event) {
  if (event.mempool_.first != own_id_mark) {
    return;
  }
  Usage& usage = pools().usage[event.device_];
  if (event.action_ == allocator::TraceEntry::ALLOC) {
    usage.peak = std::max(usage.peak.load(), usage.live += event.size_);
  } else if (event.action_ == allocator::TraceEntry::FREE_COMPLETED) {
    usage.live -= event.size_;
  } else if (event.action_ == allocator::TraceEntry::SEGMENT_ALLOC) {
    const std::lock_guard lock(pools().mutex);
    ++pools().segments[event.mempool_];
  } else if (event.action_ == allocator::TraceEntry::SEGMENT_FREE) {
    const std::lock_guard lock(pools().mutex);
    if (--pools().segments[event.mempool_] == 0) {
      pools().segments.erase(event.mempool_);
    }
  }
}

Pool take_pool(c10::DeviceIndex device, int size_class) {
  static const auto source = [] {
    allocator::attachAllocatorTraceTracker(count_usage);
    return torch::cuda::CUDAPluggableAllocator::createCustomAllocator(allocate_segment,
                                                                      free_segment);
  }();
  {
    const std::lock_guard lock(pools().mutex);
    std::vector<Pool>& vacant = pools().vacant;
    const auto found = std::ranges::find_if(vacant, [&](const Pool& pool) {
      return pool.device == device && pool.size_class == size_class;
    });
    if (found != vacant.end()) {
      const Pool pool = *found;
      vacant.erase(found);
      return pool;
    }
  }
  const Pool pool{device, size_class, {own_id_mark, ++pools().made}};
  allocator::createOrIncrefPool(device, pool.id, source);
  return pool;
}

void close_vacant_pools() {
  std::unique_lock lock(pools().mutex);
  const std::vector<Pool> closed = std::exchange(pools().vacant, {});
  lock.unlock();
  for (const Pool& pool : closed) {
    allocator::releasePool(pool.device, pool.id);
  }
}

// Only a thread's innermost scope has its allocations routed.
void start_routing() {
  if (const std::optional<Pool> pool = scopes.empty() ? std::nullopt : scopes.back().pool) {
    allocator::beginAllocateToPool(pool->device, pool->id, [owner = &scopes](cudaStream_t stream) {
      return owner == &scopes && stream != sentinel_stream;
    });
  }
}

void stop_routing() {
  if (const std::optional<Pool> pool = scopes.empty() ? std::nullopt : scopes.back().pool) {
    allocator::endAllocateToPool(pool->device, pool->id);
    allocator::releasePool(pool->device, pool->id);
  }
}

void replace_pools(Pool& current) {
  try {
    scopes.back().anchors.push_back(allocator::raw_alloc(1));
  } catch (const c10::OutOfMemoryError&) {
    return;
  }
  close_vacant_pools();
  stop_routing();
  allocator::releasePool(current.device, current.id);
  current = take_pool(current.device, current.size_class);
  start_routing();
}

// While allocations are routed, torch empties only closed pools, and keeps its own cache.
void free_idle_segments(bool of_torch_too) {
  if (of_torch_too) {
    stop_routing();
  }
  const auto resume = c10::make_scope_exit([&] { of_torch_too ? start_routing() : void(); });
  allocator::emptyCache();
  stretto_mem_trim(context());
}

// Each step gives up more that a later allocation could have used.
void* allocate_after_making_room(std::size_t bytes, Pool& current, const Usage& usage) {
  const auto is_over_bound = [&] {
    return usage.held + bytes >
           2 * std::max(usage.peak.load(), usage.live + bytes) + allowance_bytes;
  };
  if (is_over_bound()) {
    free_idle_segments(false);
  }
  if (is_over_bound()) {
    replace_pools(current);
    free_idle_segments(false);
  }
  const auto fits = [&] { return allocator::get()->getMemoryInfo(current.device).first >= bytes; };
  if (!fits()) {
    free_idle_segments(true);
  }
  if (!fits()) {
    replace_pools(current);
    free_idle_segments(true);
  }
  return allocate_in_library(bytes, current.device, nullptr);
}

void* allocate_segment(std::size_t bytes, int device, cudaStream_t stream) {
  Usage& usage = pools().usage[device];
  std::optional<Pool>& current = scopes.back().pool;
  void* data = nullptr;
  if (is_making_room || !current) {
    data = allocate_in_library(bytes, device, stream);
  } else {
    is_making_room = true;
    const auto done = c10::make_scope_exit([] { is_making_room = false; });
    data = allocate_after_making_room(bytes, *current, usage);
  }
  usage.held += data != nullptr ? bytes : 0;
  return data;
}

const std::shared_ptr<allocator::CUDAAllocator>& callers_source() {
  // A graph replays on any stream.
  const auto free_any = [](void* data, std::size_t /*bytes*/, int /*device*/, cudaStream_t) {
    c10::cuda::device_synchronize();
    stretto_mem_free(context(), data);
    stretto_mem_trim(context());
  };
  static const auto source =
      torch::cuda::CUDAPluggableAllocator::createCustomAllocator(allocate_in_library, free_any);
  return source;
}

}  // namespace

void enter_pool(c10::DeviceIndex device, std::optional<std::size_t> bytes) {
  Scope scope;
  stop_routing();
  const auto resume = c10::make_scope_exit(start_routing);
  if (watch_cache(device)) {
    scope.is_captured = is_capturing(device);
    const bool is_large = bytes.value_or(0) >= large_tensor_bytes;
    const int size_class = !bytes ? -1 : is_large ? static_cast<int>(std::bit_width(*bytes)) : 0;
    scope.pool = scope.is_captured ? Pool{device, 0, pool_beside_graph(device, callers_source())}
                                   : take_pool(device, size_class);
  }
  scopes.push_back(std::move(scope));
}

void leave_pool() {
  stop_routing();
  const Scope scope = std::move(scopes.back());
  scopes.pop_back();
  start_routing();
  for (void* anchor : scope.anchors) {
    allocator::raw_delete(anchor);
  }
  if (scope.pool && !scope.is_captured) {
    const std::lock_guard lock(pools().mutex);
    pools().vacant.push_back(*scope.pool);
  }
}

bool has_gpu_pools() { return true; }

at::Tensor empty_in_pool(std::int64_t elements, const at::TensorOptions& options) {
  at::globalContext().lazyInitDevice(c10::kCUDA);
  const c10::DeviceGuard guard(options.device());
  enter_pool(options.device().index(), elements * options.dtype().itemsize());
  const auto leave = c10::make_scope_exit(leave_pool);
  return at::empty({elements}, options);
}

void empty_pools() {
  close_pools_of_freed_graphs();
  close_vacant_pools();
  for (Usage& usage : pools().usage) {
    usage.peak = usage.live.load();
  }
  std::unique_lock lock(pools().mutex);
  const auto segments = pools().segments;
  lock.unlock();
  try {
    for (const auto& [id, count] : segments) {
      allocator::emptyCache(id);
    }
  } catch (const c10::Error&) {  // NOLINT(bugprone-empty-catch)
    // Torch refuses during a capture, or while a thread is in a pool. It frees them later itself.
  }
}

std::shared_ptr<c10::Allocator> peer_visible_allocator() { return callers_source(); }

pybind11::object pool_allocator() { return pybind11::cast(callers_source()); }

}  // namespace stretto::python
