#pragma once

#include "components/cuda/graph_resources.h"
#include "components/tl/nccl/call_watch.h"
#include "components/tl/nccl/device.h"
#include "components/tl/nccl/mapping.h"

namespace stretto::nccl {

// Whom a communicator connects: a whole team for its collectives, or a pair of ranks for the
// messages that go one way between them.
struct Members {
  Group group;
  std::optional<Rank> sender;  // A member of `group`.
};

class CheckedCommunicator;

// One run of a call.
struct Run {
  CheckedCommunicator& communicator;
  cudaStream_t stream;
  std::optional<gpu::Capture> capture;
  // Set even if NCCL refuses a step, since earlier ones are then on the stream. Zero under capture.
  std::uint64_t& completion_id;
  const Call& call;
  Method method;
  Workspace workspace;
  CallParams params;  // The caller gives the signature, the timeout and `halts`.
};

// A communicator whose calls run one at a time, each between a kernel that publishes it and one
// that checks it. Use it with the device's context entered.
class CheckedCommunicator : NonMovable {
 public:
  // Starts to connect. The communicator is usable once it is set up, unless it has an error.
  CheckedCommunicator(Team& team, const Members& members, const UniqueId& id, Device& device,
                      const Logger& log);
  ~CheckedCommunicator();

  bool is_set_up() const;
  std::optional<Error> error() const { return nccl_.error(); }

  // Aborts NCCL at once, so no call may be running.
  void abandon();

  CallWatch& watch() { return watch_; }
  gpu::GraphResources& graph_resources() { return graph_resources_; }
  cudaStream_t own_stream() const { return own_stream_.get(); }

  // Starts to connect each rank to every other, which NCCL would do inside a post. Returns whether
  // that has ended. All ranks must first call it between the same two calls.
  bool connect_all_pairs();
  bool has_all_pairs() const { return has_all_pairs_; }

  // Call it inside the context, before `enqueue`.
  void follow_other_transports(cudaStream_t stream) const;

  // The runs are of different communicators, which all callers list in the same order.
  static void enqueue(std::span<Run> runs);
  bool has_completed(std::uint64_t completion_id) const {
    return std::atomic_ref(status().completed).load(std::memory_order_acquire) >= completion_id;
  }

  // Makes the work that follows on `later` wait for what is now on `earlier`.
  void order_streams(cudaStream_t earlier, cudaStream_t later) const;

 private:
  HostStatus& status() const { return *reinterpret_cast<HostStatus*>(status_.get()); }
  DeviceState* state() const { return reinterpret_cast<DeviceState*>(state_.get()); }
  bool sends_to_another_node() const;
  void enqueue_begin(Run& run);
  void enqueue_operations(const Run& run) const;
  void enqueue_end(const Run& run);

  Team& team_;
  const Members members_;
  DeviceMemory::Allocation status_;
  DeviceMemory::Allocation state_;
  DeviceMemory::Allocation packing_buffer_;  // Only for collectives.
  gpu::Stream own_stream_ = gpu::make_stream();
  gpu::Event handover_ = gpu::make_event();
  gpu::StreamOrder order_;
  std::optional<gpu::SharedOrder> shared_order_;  // Messages are not ordered with collectives.
  gpu::GraphResources graph_resources_;
  std::uint64_t last_completion_id_ = 0;
  std::uint64_t captured_calls_ = 0;
  std::optional<double> pairs_deadline_;
  bool has_all_pairs_ = false;
  Communicator nccl_;
  CallWatch watch_;
};

}  // namespace stretto::nccl
