#include "gpu/cache_watch.h"

#include <c10/cuda/CUDAGuard.h>
#include <stretto/memory.h>

#include <array>
#include <atomic>
#include <mutex>

#include "csrc/context.h"
#include "gpu/memory.h"

namespace stretto::python {
namespace {

enum class Sentinel : std::uint8_t { unwanted, missing, placing, placed };

std::array<std::atomic<Sentinel>, C10_COMPILE_TIME_MAX_GPUS> sentinels{};

// Torch calls these three with its lock held, which the same thread may take again.

// The sentinel is small, so torch has freed its large segments by now.
void give_memory_back(c10::DeviceIndex device) {
  const c10::cuda::CUDAGuard current(device);
  c10::cuda::device_synchronize();
  empty_pools();
  stretto_mem_trim(context());
}

void follow_sentinel(const allocator::TraceEntry& event) {
  using Event = allocator::TraceEntry;
  if (event.stream_ != sentinel_stream || event.mempool_ != c10::MempoolId_t{}) {
    return;
  }
  if (event.action_ == Event::ALLOC) {
    sentinels[event.device_] = Sentinel::placed;
  } else if (event.action_ == Event::SEGMENT_FREE || event.action_ == Event::SEGMENT_UNMAP) {
    sentinels[event.device_] = Sentinel::missing;
    give_memory_back(event.device_);
  }
}

// A pool of the program's may take the allocation, and the sentinel is then still missing.
void place_sentinel(c10::DeviceIndex device) {
  Sentinel state = Sentinel::missing;
  if (!sentinels[device].compare_exchange_strong(state, Sentinel::placing)) {
    return;
  }
  try {
    allocator::raw_delete(allocator::raw_alloc_with_stream(1, sentinel_stream));
  } catch (const c10::OutOfMemoryError&) {
    empty_pools();
  }
  state = Sentinel::placing;
  sentinels[device].compare_exchange_strong(state, Sentinel::missing);
}

// A callback that torch runs at each miss in its cache, and so before it can run out of memory.
struct BeforeNewSegment : c10::FreeMemoryCallback {
  bool Execute() override {
    place_sentinel(c10::cuda::current_device());
    return false;
  }
};

}  // namespace

bool watch_cache(c10::DeviceIndex device) {
  static const bool is_native = [] {
    if (allocator::name() != "native") {
      return false;
    }
    allocator::attachAllocatorTraceTracker(follow_sentinel);
    c10::FreeCudaMemoryCallbacksRegistry()->Register(
        "stretto", [] { return std::make_unique<BeforeNewSegment>(); });
    return true;
  }();
  if (Sentinel state = Sentinel::unwanted;
      is_native && sentinels[device].compare_exchange_strong(state, Sentinel::missing)) {
    const c10::cuda::CUDAGuard current(device);
    place_sentinel(device);
  }
  return is_native;
}

// The library allocates with its context locked, and so cannot ask torch for room at that point.
void prepare_gpu(c10::DeviceIndex device) {
  constexpr std::size_t room_bytes = std::size_t{512} << 20;
  watch_cache(device);
  if (allocator::get()->getMemoryInfo(device).first < room_bytes) {
    allocator::emptyCache();
  }
}

}  // namespace stretto::python
