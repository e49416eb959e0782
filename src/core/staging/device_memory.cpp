#include "core/staging/device_memory.h"

#include <unistd.h>

#include <algorithm>

#include "base/clock.h"
#include "core/context.h"
#include "core/staging/release_queue.h"
#include "core/staging/stager.h"
#include "core/staging/unlocked.h"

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

bool is_releasing(const Context& context) {
  return (ReleaseQueue::has_jobs() && !ReleaseQueue::is_postponed()) ||
         std::ranges::any_of(context.transports(), [](const TransportInstance& open) {
           return open.context->awaits_unmapping();
         });
}

}  // namespace

void release_empty_slabs(Context& context, double time) {
  release_later(context.heap().take_empty_slabs(time));
  if (context.stager()) {
    release_later(context.stager()->pinned_heap().take_empty_slabs(time));
  }
}

void trim_device_memory(Context& context) {
  context.heap().take_empty_slabs(Heap::never);
  release_empty_slabs(context, Heap::never);
  for (const TransportInstance& open : context.transports()) {
    open.context->unmap_freed_memory();
  }
  for (const double end = now() + longest_trim_seconds; is_releasing(context) && now() < end;) {
    context.scheduler().tend();
    const Unlocked unlocked(context, true);
    usleep(nap_microseconds);
  }
}

bool make_room(Context& context, const Error& error) {
  if (error.status() != UCC_ERR_NO_MEMORY || context.on_progress_thread()) {
    return false;
  }
  release_empty_slabs(context, Heap::never);
  trim_device_memory(context);
  return true;
}

}  // namespace stretto
