#include "component/device_memory.h"

#include <unistd.h>

#include <algorithm>

#include "base/clock.h"
#include "component/release_queue.h"
#include "core/context.h"
#include "core/progress_thread.h"

namespace stretto {
namespace {

constexpr double longest_trim_seconds = 2;
constexpr useconds_t nap_microseconds = 200;

void release_later(std::vector<std::unique_ptr<Slab>> slabs) {
  if (slabs.empty()) {
    return;
  }
  ReleaseQueue::push([slabs = std::make_shared<decltype(slabs)>(std::move(slabs))] {
    for (std::unique_ptr<Slab>& slab : *slabs) {
      slab->await_kernels();
      slab.reset();
    }
  });
}

bool is_releasing(const CoreContext& context) {
  return (ReleaseQueue::has_jobs() && !ReleaseQueue::is_postponed()) ||
         std::ranges::any_of(context.transports(), [](const TransportInstance& open) {
           return open.context->awaits_unmapping();
         });
}

}  // namespace

Copier& DeviceMemory::copier_for(const void* sample) {
  context_.start_progress_thread();  // It releases the slabs that stay empty.
  is_in_use_ = true;
  for (MemoryComponent* component : context_.memory_components()) {
    if (const std::shared_ptr<Copier> copier = component->open_copier(sample)) {
      if (std::find(copiers_.begin(), copiers_.end(), copier) == copiers_.end()) {
        copiers_.push_back(copier);
      }
      return *copier;
    }
  }
  fail(UCC_ERR_NOT_SUPPORTED, "no memory component can copy device memory to the host");
}

// The progress thread runs a staged call while its caller may spin, waiting for the stream.
void DeviceMemory::count_held_stream(int change) {
  held_streams_ += change;
  if (!has_held_stream_.exchange(true)) {
    core_of(context_).progress_thread()->unbind_from_single_cpu();
  }
}

DeviceMemory::Allocation DeviceMemory::take_pinned(Copier& copier, std::size_t bytes) {
  return take(pinned_, copier.pinned_slabs(), MemoryKind::host, bytes);
}

DeviceMemory::Allocation DeviceMemory::take_on_device(Copier& copier, std::size_t bytes) {
  return take(context_.heap(), copier.device_slabs(), MemoryKind::cuda, bytes);
}

DeviceMemory::Allocation DeviceMemory::take(Heap& heap, SlabSource& source, MemoryKind kind,
                                            std::size_t bytes) {
  return {with_room([&] { return heap.allocate(source, kind, std::max<std::size_t>(bytes, 1)); }),
          {&heap}};
}

void DeviceMemory::release_empty_slabs(double time) {
  release_later(context_.heap().take_empty_slabs(time));
  release_later(pinned_.take_empty_slabs(time));
}

void DeviceMemory::trim() {
  CoreContext& context = core_of(context_);
  context.heap().take_empty_slabs(Heap::never);
  release_empty_slabs(Heap::never);
  for (const TransportInstance& open : context.transports()) {
    open.context->unmap_freed_memory();
  }
  for (const double end = now() + longest_trim_seconds; is_releasing(context) && now() < end;) {
    context.scheduler().do_background_work();
    const Unlocked unlocked(context, true);
    usleep(nap_microseconds);
  }
}

bool DeviceMemory::make_room(const Error& error) {
  if (error.status() != UCC_ERR_NO_MEMORY) {
    return false;
  }
  if (context_.on_progress_thread() && holds_a_stream()) {
    return false;
  }
  release_empty_slabs(Heap::never);
  trim();
  return true;
}

}  // namespace stretto
