#include "components/tl/nccl/task.h"

#include <algorithm>

#include "component/context.h"
#include "component/fail_stop.h"
#include "component/release_queue.h"
#include "components/cuda/call_buffers.h"

namespace stretto::nccl {
namespace {

using gpu::PrimaryContext;

// A collective, a send or a receive. Post enqueues the work on a stream, and the request completes
// when that work does, or at once under stream capture.
class NcclTask final : public Task, public Batchable {
 public:
  NcclTask(Team& team, Call& call, Method method, const TaskResources& resources)
      : Task(team, call),
        method_(method),
        device_(resources.device),
        comm_(resources.communicator),
        workspace_{.scratch = resources.scratch},
        timeout_seconds_(call.timeout_seconds > 0 ? call.timeout_seconds
                                                  : resources.settings.wait_seconds) {
    if (const std::size_t bytes = temporary_bytes(call, method); bytes != 0) {
      temporary_ = device_.take_memory(bytes);
      workspace_.temporary = {temporary_.get(), bytes};
    }
    set_may_start_late(!comm_.has_all_pairs() &&
                       needs_all_pairs(call, method, resources.scratch.size()));
  }

  bool follows_stream() const override { return true; }
  bool runs_on_device() const override { return true; }
  Batchable* batchable() override { return gpu::is_send_recv(call()) ? this : nullptr; }

  // Each message goes to its communicator's own stream, and a round has one of each communicator.
  // All ranks use one order, so matching batches end even where those streams run in turn.
  void enqueue_together(std::span<Batchable* const> batch) override {
    if (batch.size() == 1 || team().is_troubled()) {
      return;
    }
    const PrimaryContext::Entered entered(device_.context());
    std::vector<NcclTask*> waiting;
    waiting.reserve(batch.size());
    for (Batchable* member : batch) {
      auto* task = static_cast<NcclTask*>(member);
      waiting.insert(std::ranges::upper_bound(waiting, task->turn(), {}, &NcclTask::turn), task);
    }
    const std::vector<NcclTask*> firsts = take_round(waiting);
    for (const NcclTask* task : firsts) {
      task->comm_.order_streams(stream(), task->comm_.own_stream());
    }
    enqueue_round(firsts);
    while (!waiting.empty()) {
      enqueue_round(take_round(waiting));
    }
    for (const NcclTask* task : firsts) {
      task->comm_.order_streams(task->comm_.own_stream(), stream());
    }
    for (Batchable* member : batch) {
      static_cast<NcclTask*>(member)->is_enqueued_ = true;
    }
  }

  bool close() noexcept override {
    try {
      if (!has_ended()) {
        comm_.watch().abort();
        return false;
      }
    } catch (const Error&) {
      hold_.reset();  // The GPU has faulted, so nothing runs any more.
    }
    return true;
  }

  void list_awaited(std::vector<Rank>& ranks) const override {
    if (const std::optional<Rank> rank = comm_.watch().awaited()) {
      ranks.push_back(*rank);
    }
  }

 private:
  cudaStream_t stream() const {
    return static_cast<cudaStream_t>(call().stream.value_or(comm_.own_stream()));
  }

  // Its communicator's place in a batch. Pairs with equal XORs share no rank, and so no wait.
  std::pair<Rank, Rank> turn() const {
    const Group& pair = call().group;
    return {pair.team_rank(0) ^ pair.team_rank(1), pair.team_rank(call().root)};
  }

  // Takes each communicator's first task out of `waiting`, which is sorted by turn.
  static std::vector<NcclTask*> take_round(std::vector<NcclTask*>& waiting) {
    std::vector<NcclTask*> round;
    for (NcclTask* task : std::exchange(waiting, {})) {
      (!round.empty() && round.back()->turn() == task->turn() ? waiting : round).push_back(task);
    }
    return round;
  }

  void enqueue_round(const std::vector<NcclTask*>& round) {
    std::vector<Run> runs;
    runs.reserve(round.size());
    for (NcclTask* task : round) {
      runs.push_back(task->prepare_run(task->comm_.own_stream()));
    }
    enqueue(runs);
  }

  bool poll_readiness(bool /*on_stream*/) override {
    const bool is_ready = comm_.connect_all_pairs();
    set_may_start_late(!is_ready);
    return is_ready;
  }

  Steps run() override {
    if (!std::exchange(is_enqueued_, false)) {
      const PrimaryContext::Entered entered(device_.context());
      Run run = prepare_run(stream());
      enqueue({&run, 1});
    }
    if (completion_id_ == 0) {
      co_return;
    }
    co_await std::suspend_always();  // A kernel's error is never the result of its post.
    co_await Until([this] { return has_ended(); });
    if (const std::optional<Error> error = comm_.watch().mismatch()) {
      throw Error(*error);
    }
    team().check();  // NCCL's kernels also end when they are aborted.
  }

  Run prepare_run(cudaStream_t on) {
    const std::optional<gpu::Capture> capture = gpu::capture_of(on);
    if (capture) {
      team().note_capture(call());
      comm_.graph_resources().keep(*capture, temporary_);
    } else {
      hold_.emplace();
    }
    Run run{.communicator = comm_,
            .stream = on,
            .capture = capture,
            .completion_id = completion_id_,
            .call = call(),
            .method = method_,
            .workspace = workspace_,
            .params = {.signature = signature_,
                       .timeout_seconds = timeout_seconds_,
                       .halts = call().stream && stream_failures_are_fatal(team())}};
    if (call().domain == 0) {
      // The host does not count replays, so ranks may then differ in their histories.
      run.params.signature.history = history_hash();
      run.params.signature.lacks_history = team().has_captured() ? 1 : 0;
    }
    completion_id_ = 0;
    comm_.follow_other_transports(on);
    return run;
  }

  void enqueue(std::span<Run> runs) {
    const Unlocked unlocked(team().context(), call().stream.has_value());
    CheckedCommunicator::enqueue(runs);
  }

  bool has_ended() {
    constexpr std::uint32_t polls_per_health_check = 1024;
    if (comm_.has_completed(completion_id_)) {
      hold_.reset();
      return true;
    }
    if (++polls_ % polls_per_health_check == 0) {
      device_.check_health();
    }
    return false;
  }

  const Method method_;
  Device& device_;
  CheckedCommunicator& comm_;
  Workspace workspace_;
  const double timeout_seconds_;
  const Signature signature_ = signature_of(call());
  std::shared_ptr<std::byte> temporary_;
  std::optional<ReleaseQueue::Hold> hold_;
  std::uint64_t completion_id_ = 0;
  std::uint32_t polls_ = 0;
  bool is_enqueued_ = false;  // By a batch, ahead of its post.
};

}  // namespace

void check_buffers(const Call& call, const Device& device) {
  for (const auto& [side, name] :
       {std::pair(&call.src, "the source"), std::pair(&call.dst, "the destination")}) {
    Bytes some = side->whole();
    for (Rank rank = 0; some.empty() && rank < call.group.size; ++rank) {
      some = side->block(rank);
    }
    gpu::require_accessible(device.ordinal(), some.empty() ? nullptr : some.data(), name);
  }
}

std::unique_ptr<Task> make_nccl_task(Team& team, Call& call, Method method,
                                     const TaskResources& resources) {
  check_buffers(call, resources.device);
  return std::make_unique<NcclTask>(team, call, method, resources);
}

}  // namespace stretto::nccl
