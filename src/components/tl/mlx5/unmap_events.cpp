#include "components/tl/mlx5/unmap_events.h"

#include <array>
#include <atomic>
#include <mutex>

#include "build_config.h"

#ifdef HAVE_UCX
#include <ucm/api/ucm.h>
#endif

namespace stretto::mlx5 {
namespace {

// Nothing may allocate or free while it holds the mutex.
std::mutex log_mutex;
std::array<UnmapEvents::Range, 1024> ranges;
std::atomic<std::uint64_t> written = 0;

#ifdef HAVE_UCX
void record(ucm_event_type_t /*type*/, ucm_event_t* event, void* /*argument*/) {
  const auto begin = reinterpret_cast<std::uintptr_t>(event->vm_unmapped.address);
  const std::lock_guard lock(log_mutex);
  ranges[written++ % ranges.size()] = {begin, begin + event->vm_unmapped.size};
}

// Naming the status also links libucs, which libucm needs and does not load itself.
const char* subscribe() {
  constexpr int priority = 1000;
  const ucs_status_t status =
      ucm_set_event_handler(UCM_EVENT_VM_UNMAPPED, priority, record, nullptr);
  return status == UCS_OK ? nullptr : ucs_status_string(status);
}
#else
const char* subscribe() { return "this build has no UCX"; }
#endif

}  // namespace

const char* UnmapEvents::unavailable_reason() {
  static const char* const reason = subscribe();
  return reason;
}

std::optional<UnmapEvents> UnmapEvents::open_reader() {
  UnmapEvents reader;
  reader.read_ = written;
  return unavailable_reason() == nullptr ? std::optional(reader) : std::nullopt;
}

std::optional<UnmapEvents::Range> UnmapEvents::next() {
  if (read_ == written) {
    return std::nullopt;
  }
  const std::lock_guard lock(log_mutex);
  if (written - read_ > ranges.size()) {
    read_ = written;
    return Range{0, UINTPTR_MAX};
  }
  return ranges[read_++ % ranges.size()];
}

}  // namespace stretto::mlx5
