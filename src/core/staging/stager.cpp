#include "core/staging/stager.h"

#include <algorithm>

#include "core/context.h"
#include "core/staging/device_memory.h"

namespace stretto {
namespace {

Stager::Block take(Context& context, Heap& heap, SlabSource& source, MemoryKind kind,
                   std::size_t bytes) {
  const auto allocate = [&] {
    return heap.allocate(source, kind, std::max<std::size_t>(bytes, 1));
  };
  return {with_room(context, allocate), {&heap}};
}

}  // namespace

Stager& Stager::of(Context& context) {
  if (!context.stager()) {
    context.start_progress_thread();  // It releases the slabs that stay empty.
    context.stager() = std::make_shared<Stager>(context);
  }
  return *context.stager();
}

Copier& Stager::copier_for(const void* sample) {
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

Stager::Block Stager::take_pinned(Copier& copier, std::size_t bytes) {
  return take(context_, pinned_, copier.pinned_slabs(), MemoryKind::host, bytes);
}

Stager::Block Stager::take_on_device(Copier& copier, std::size_t bytes) {
  return take(context_, context_.heap(), copier.device_slabs(), MemoryKind::cuda, bytes);
}

bool Stager::holds_a_stream(Context& context) {
  return context.stager() && context.stager()->held_streams_ != 0;
}

void Stager::release_streams(Context& context) noexcept {
  while (holds_a_stream(context)) {
    try {
      context.run_to_end(until([&context] { return !holds_a_stream(context); }),
                         "ending the staged calls on streams");
    } catch (...) {
      context.log().warn("{}", current_error().what());
    }
  }
}

}  // namespace stretto
