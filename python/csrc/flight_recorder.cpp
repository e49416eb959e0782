#include "csrc/flight_recorder.h"

#include <c10/util/ApproximateClock.h>
#include <pybind11/stl.h>

#include <mutex>
#include <torch/csrc/distributed/c10d/Utils.hpp>

namespace stretto::python {
namespace {

// A list of tensors counts as one flat tensor, as it does in the NCCL backend's entries.
struct RecordedShape {
  void assign(at::TensorList tensors) {
    dtype = tensors.empty() ? std::nullopt : std::optional(tensors[0].scalar_type());
    if (tensors.size() == 1) {
      sizes.assign(tensors[0].sizes().begin(), tensors[0].sizes().end());
      return;
    }
    sizes.assign(1, 0);
    for (const at::Tensor& tensor : tensors) {
      sizes[0] += tensor.numel();
    }
  }

  void describe(pybind11::dict& entry, const char* sizes_key, const char* dtypes_key) const {
    using Sizes = std::vector<std::int64_t>;
    entry[sizes_key] = std::vector(dtype ? 1 : 0, Sizes(sizes.begin(), sizes.end()));
    entry[dtypes_key] = dtype ? std::vector{c10::toString(*dtype)} : std::vector<const char*>();
  }

  std::optional<at::ScalarType> dtype;
  c10::SmallVector<std::int64_t, 4> sizes;
};

struct FlightEntry {
  std::uint64_t id;
  std::shared_ptr<const RecordedGroup> group;
  const char* name;
  std::optional<int> peer;
  bool is_retired;
  std::uint64_t collectives;
  std::uint64_t messages;
  std::chrono::milliseconds timeout;
  c10::time_t created_ns;
  c10::time_t completed_ns;
  RecordedShape input;
  RecordedShape output;
};

// A ring of entries, which are reused so that a call allocates nothing.
struct FlightRing {
  const std::size_t capacity =
      std::max(c10d::getCvarInt({"TORCH_FR_BUFFER_SIZE", "TORCH_NCCL_TRACE_BUFFER_SIZE"}, 2000), 0);
  std::mutex mutex;
  std::vector<FlightEntry> entries;
  std::uint64_t next_id = 0;
};

FlightRing& flight_ring() {
  static auto* const ring = new FlightRing;  // Other threads may go on during exit.
  return *ring;
}

pybind11::dict describe(const FlightEntry& entry) {
  using namespace pybind11::literals;
  pybind11::dict described(
      "record_id"_a = entry.id,
      "process_group"_a = std::tuple(entry.group->name, entry.group->description),
      "collective_seq_id"_a = entry.collectives, "p2p_seq_id"_a = entry.messages,
      "time_created_ns"_a = entry.created_ns, "time_discovered_completed_ns"_a = entry.completed_ns,
      "retired"_a = entry.is_retired, "timeout_ms"_a = entry.timeout.count(), "name"_a = entry.name,
      "peer"_a = entry.peer, "rank"_a = entry.group->rank,
      "global_ranks"_a = entry.group->global_ranks);
  entry.input.describe(described, "input_sizes", "input_dtypes");
  entry.output.describe(described, "output_sizes", "output_dtypes");
  return described;
}

}  // namespace

FlightRecord::FlightRecord(const std::shared_ptr<const RecordedGroup>& group,
                           const CallSummary& call, std::uint64_t collectives,
                           std::uint64_t messages, std::chrono::milliseconds timeout) {
  FlightRing& ring = flight_ring();
  if (ring.capacity == 0) {
    return;
  }
  const std::lock_guard lock(ring.mutex);
  FlightEntry& entry = ring.next_id < ring.capacity ? ring.entries.emplace_back()
                                                    : ring.entries[ring.next_id % ring.capacity];
  id_ = entry.id = ring.next_id++;
  entry.group = group;
  entry.name = call.name;
  entry.peer = call.peer;
  entry.is_retired = false;
  entry.collectives = collectives;
  entry.messages = messages;
  entry.timeout = timeout;
  entry.created_ns = c10::getTime();
  entry.completed_ns = 0;
  entry.input.assign(call.inputs);
  entry.output.assign(call.outputs);
}

void FlightRecord::retire(bool has_completed) {
  const std::optional<std::uint64_t> id = std::exchange(id_, std::nullopt);
  if (!id) {
    return;
  }
  FlightRing& ring = flight_ring();
  const std::lock_guard lock(ring.mutex);
  if (FlightEntry& entry = ring.entries[*id % ring.capacity]; entry.id == *id) {
    entry.is_retired = true;
    entry.completed_ns = has_completed ? c10::getTime() : 0;
  }
}

pybind11::list flight_records() {
  std::unique_lock lock(flight_ring().mutex);
  std::vector<FlightEntry> entries = flight_ring().entries;
  lock.unlock();
  std::ranges::sort(entries, {}, &FlightEntry::id);
  pybind11::list described;
  for (const FlightEntry& entry : entries) {
    described.append(describe(entry));
  }
  return described;
}

}  // namespace stretto::python
