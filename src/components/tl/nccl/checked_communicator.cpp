#include "components/tl/nccl/checked_communicator.h"

#include "base/clock.h"
#include "base/hash.h"
#include "component/context.h"
#include "components/cuda/call_buffers.h"
#include "components/tl/nccl/preload.h"
#include "components/tl/nccl/settings.h"
#include "components/tl/nccl/stream_operations.h"
#include "components/tl/nccl/warm_up.h"
#include "config/core_settings.h"

namespace stretto::nccl {
namespace {

DeviceMemory::Allocation make_status(Device& device) {
  DeviceMemory::Allocation memory = device.take_pinned(sizeof(HostStatus));
  new (memory.get()) HostStatus{};
  return memory;
}

}  // namespace

CheckedCommunicator::CheckedCommunicator(Team& team, const Members& members, const UniqueId& id,
                                         Device& device, const Logger& log)
    : team_(team),
      members_(members),
      status_(make_status(device)),
      state_(device.take_memory(sizeof(DeviceState))),
      packing_buffer_(members.sender ? DeviceMemory::Allocation()
                                     : device.take_memory(PackedSum::buffer_bytes)),
      nccl_(device.ordinal(), id, members.group.rank, members.group.size,
            [members, ordinal = device.ordinal()](Handle handle, cudaStream_t stream) {
              warm_up(members.group, members.sender, handle, stream);
              note_loaded_kernels(ordinal);
            }),
      watch_(team, members.sender ? std::optional(gpu::other_of_pair(members.group)) : std::nullopt,
             device.ordinal(), nccl_, status(), log) {
  gpu::check(cudaMemsetAsync(state(), 0, sizeof(DeviceState), own_stream()), "clearing GPU memory");
  if (!members.sender) {
    shared_order_.emplace(team, order_);
  }
}

void CheckedCommunicator::follow_other_transports(cudaStream_t stream) const {
  if (shared_order_) {
    shared_order_->follow_others(stream);
  }
}

bool CheckedCommunicator::is_set_up() const {
  return !nccl_.is_busy() && cudaStreamQuery(own_stream()) != cudaErrorNotReady;
}

// The kernel watchdog bounds these waits.
CheckedCommunicator::~CheckedCommunicator() {
  if (captured_calls_ != 0) {
    cudaDeviceSynchronize();
  }
  order_.await_latest();
  if (team_.failure() != nullptr) {
    abandon();
  }
  graph_resources_.drop_unused();
  if (!graph_resources_.empty()) {
    nccl_.leave_to_graphs();
  } else if (sends_to_another_node() && team_.failure() == nullptr) {
    nccl_.flush_at_exit(team_.context().config().get(wait_timeout_setting));
  }
}

void CheckedCommunicator::abandon() {
  watch_.abort();
  nccl_.abort();
}

// Inside a node, the receiver holds NCCL's buffers too.
bool CheckedCommunicator::sends_to_another_node() const {
  const Grouping& nodes = team_.nodes();
  return members_.sender == members_.group.rank &&
         nodes.group_of(gpu::other_of_pair(members_.group)) != nodes.group_of(team_.rank());
}

bool CheckedCommunicator::connect_all_pairs() {
  if (!pairs_deadline_) {
    pairs_deadline_ = now() + team_.context().config().get(settings::setup_timeout);
    nccl_.start([ranks = team_.size()](Handle handle, cudaStream_t stream) {
      exchange_with_all(ranks, handle, stream);
    });
  }
  const bool is_busy = nccl_.is_busy();
  std::optional<Error> error = nccl_.error();
  if (!error && is_busy && now() > *pairs_deadline_) {
    error.emplace(UCC_ERR_TIMED_OUT,
                  "connecting all pairs of GPUs: some rank did not take part within "
                  "UCC_SETUP_TIMEOUT");
  }
  if (error) {
    team_.fail_unless_told(*error);
    throw Error(*error);
  }
  return has_all_pairs_ = !is_busy;
}

// A kernel that waits for an earlier one holds up all streams that share its hardware queue. So all
// of NCCL's kernels are launched before any of the last ones, and run side by side even there.
void CheckedCommunicator::enqueue(std::span<Run> runs) {
  std::vector<std::unique_lock<std::mutex>> held;
  held.reserve(runs.size());
  for (Run& run : runs) {
    held.emplace_back(run.communicator.nccl_.mutex());
    run.communicator.enqueue_begin(run);
  }
  // The last kernels follow even a failure, so that the tasks can wait for those before them.
  std::exception_ptr failure;
  try {
    for (const Run& run : runs) {
      run.communicator.enqueue_operations(run);
    }
  } catch (const Error& error) {
    runs[0].communicator.team_.fail(error);
    failure = std::current_exception();
  }
  for (const Run& run : runs) {
    run.communicator.enqueue_end(run);
  }
  if (failure) {
    std::rethrow_exception(failure);
  }
}

// NCCL needs the ranks of a captured call to replay that very capture, so its number is signed too.
void CheckedCommunicator::enqueue_begin(Run& run) {
  const Group& group = members_.group;
  CallParams& params = run.params;
  params.state = state();
  params.status = &status();
  params.signature.call = mix(params.signature.call, run.capture ? ++captured_calls_ : 0);
  params.terms = !members_.sender ? group.size : members_.sender == group.rank ? 0 : 1;
  params.completion_id = run.capture ? 0 : ++last_completion_id_;
  if (run.method == Method::native) {
    params.packed = packed_sum_of(run.call, packing_buffer_.get());
  }
  order_.before_work(run.stream, run.capture);
  gpu::check(launch_begin(params, run.stream), "launching a kernel");
}

void CheckedCommunicator::enqueue_end(const Run& run) {
  gpu::check(launch_end(run.params, run.stream), "launching a kernel");
  run.completion_id = run.params.completion_id;
  order_.after_work(run.stream, run.capture);
}

void CheckedCommunicator::enqueue_operations(const Run& run) const {
  const Call& call = run.call;
  const Group& group = members_.group;
  StreamOperations operations(nccl_.handle(), run.stream, group.size,
                              {call.reduction.type().handle(), call.reduction.op()});
  if (const PackedSum& packed = run.params.packed; !packed.empty()) {
    const Bytes vector(packed.buffer, packed.signature_bytes() + packed.bytes);
    operations.all_reduce(vector, vector, native_reduction(call.reduction, group.size).value());
  } else if (!members_.sender) {
    operations.sum_signatures(*state());
    map_collective(call, run.method, run.workspace, operations);
  } else if (members_.sender == group.rank) {
    operations.send(1 - group.rank, bytes_of(state()->own));
    operations.send(1 - group.rank, call.src.whole());
  } else {
    operations.receive(1 - group.rank, bytes_of(state()->sum));
    operations.receive(1 - group.rank, call.dst.whole());
  }
  operations.finish();
}

void CheckedCommunicator::order_streams(cudaStream_t earlier, cudaStream_t later) const {
  const std::lock_guard held(nccl_.mutex());
  gpu::check(cudaEventRecord(handover_.get(), earlier), "recording an event");
  gpu::check(cudaStreamWaitEvent(later, handover_.get()), "ordering two streams");
}

}  // namespace stretto::nccl
