#include "csrc/comm_streams.h"

#include <c10/core/impl/VirtualGuardImpl.h>

#include <mutex>
#include <unordered_map>

namespace stretto::python {
namespace {

// The record of which streams of torch's pool are in use, for all groups. Torch hands out the same
// few in turn. An operation uses its stream until it has ended and its work has been dropped.
struct PooledStreams {
  static constexpr int count = 32;

  bool is_in_use(c10::Stream stream) { return !latest_on[stream].expired(); }

  // Returns one that is in use only if all are.
  c10::Stream draw(c10::Device device) {
    const c10::impl::VirtualGuardImpl cuda(c10::kCUDA);
    for (int drawn = 1;; ++drawn) {
      const c10::Stream stream = cuda.getStreamFromGlobalPool(device, /*isHighPriority=*/true);
      if (!is_in_use(stream) || drawn > count) {
        return stream;
      }
    }
  }

  std::mutex mutex;
  std::unordered_map<c10::Stream, std::weak_ptr<Operation>> latest_on;
};

std::pair<std::uint64_t, std::int64_t> stream_key_of(const CallBuilder& builder) {
  if (builder.kind == CallBuilder::Kind::collective) {
    return {0, 0};
  }
  if (builder.calls.size() != 1) {
    return {1, 0};
  }
  return {builder.calls[0].active_set.start, builder.calls[0].active_set.stride};
}

}  // namespace

c10::Stream CommStreams::assign(const CallBuilder& builder,
                                const std::shared_ptr<Operation>& operation) {
  static auto* const pool = new PooledStreams;  // Other threads may go on during exit.
  const std::lock_guard lock(pool->mutex);
  Assignment& assignment = assignments_[stream_key_of(builder)];
  // A key changes its stream only while it has no operation, so its operations stay in order.
  const bool keeps_stream = assignment.stream && assignment.stream->device() == builder.device() &&
                            (!assignment.latest.expired() || !pool->is_in_use(*assignment.stream));
  const c10::Stream stream = keeps_stream ? *assignment.stream : pool->draw(builder.device());
  assignment = {stream, operation};
  pool->latest_on[stream] = operation;
  return stream;
}

}  // namespace stretto::python
