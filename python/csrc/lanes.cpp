#include "csrc/lanes.h"

#include <c10/core/impl/VirtualGuardImpl.h>

#include <mutex>
#include <unordered_map>

namespace stretto::python {
namespace {

// Streams come from a pool of torch's, which hands out the same few in turn. So the lanes of all
// groups note here which ones they are using. An operation lives until it has ended and its work
// has been dropped.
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

std::pair<std::uint64_t, std::int64_t> lane_of(const Job& job) {
  if (job.kind == Job::Kind::collective) {
    return {0, 0};
  }
  if (job.calls.size() != 1) {
    return {1, 0};
  }
  return {job.calls[0].active_set.start, job.calls[0].active_set.stride};
}

}  // namespace

c10::Stream Lanes::admit(const Job& job, const std::shared_ptr<Operation>& operation) {
  static auto* const pool = new PooledStreams;  // Other threads may go on during exit.
  const std::lock_guard lock(pool->mutex);
  Lane& lane = lanes_[lane_of(job)];
  // A lane moves only while it is empty, so its operations stay in order.
  const bool keeps_stream = lane.stream && lane.stream->device() == job.device() &&
                            (!lane.latest.expired() || !pool->is_in_use(*lane.stream));
  const c10::Stream stream = keeps_stream ? *lane.stream : pool->draw(job.device());
  lane = {stream, operation};
  pool->latest_on[stream] = operation;
  return stream;
}

}  // namespace stretto::python
