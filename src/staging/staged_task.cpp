// A collective on device memory, run by a host transport on pinned copies, chunk by chunk. The
// progress thread runs the host's part, since the caller may wait only for its stream.
//
// For a transport that reaches device memory itself, there is one chunk and no copy.
#include "component/staged_task.h"

#include "base/clock.h"
#include "component/fail_stop.h"
#include "component/service.h"
#include "component/split_wire.h"
#include "staging/chunk_pipeline.h"
#include "staging/tasks.h"

namespace stretto {
namespace {

// Runs the host call of each chunk, between the copies of its input and of its results.
//
// A collective of several chunks begins with a vote, which runs it whole if no rank has a GPU
// buffer. So a rank with host buffers makes its pipeline only once it has heard of one. Where kinds
// must not mix, such a rank does not vote, and the call fails before a chunk can be taken for the
// whole.
class StagedTask final : public Task {
 public:
  StagedTask(Team& team, Call& call, const Chunks& chunks, std::unique_ptr<Call> first,
             StagedBuffers buffers)
      : Task(team, call), context_(team.context()), chunks_(chunks) {
    if (!only_follows()) {
      pipeline_.emplace(context_, call, chunks_, *first, buffers);
    }
    if (chunks.count() > 1) {
      channel_.emplace(wire_.emplace(team, team.wire()), team, call.group);
    }
    first->unfilled = &unfilled_;
    first_ = team.make_task(std::move(first));
    report_choice_of(*first_);
    set_may_start_late(true);
  }

  // That of `channel_`, so that no message of a whole call matches its messages.
  std::uint32_t second_signature() const override {
    return envelope().signature ^ (channel_ ? 1 : 0);
  }

  bool follows_stream() const override { return true; }
  bool runs_unattended() const override {
    return is_on_host_ && (!only_follows() || context_.device_memory().holds_a_stream());
  }

  void order_on(void* stream) override {
    if (only_follows()) {
      fail(UCC_ERR_NOT_SUPPORTED, "{} cannot be ordered on a stream", describe());
    }
    const Context::Entered entered(context_);
    const void* sample = call().dst.size() != 0 ? call().dst.data() : nullptr;
    Copier* known = pipeline_->copier();
    Copier& copier = known != nullptr ? *known : context_.device_memory().copier_for(sample);
    if (copier.is_capturing(stream)) {
      fail(UCC_ERR_NOT_SUPPORTED,
           "{} is staged through the host, which a graph cannot replay. Nothing was captured",
           describe());
    }
    if (known == nullptr) {
      pipeline_->use(copier);  // It may pin memory, which would invalidate a capture.
    }
    [[maybe_unused]] static const bool registered = finish_stream_calls_at_exit();
    Task::order_on(stream);
  }

  bool close() noexcept override {
    const bool channel_closed = !channel_ || channel_->close();
    if ((running_ != nullptr && !running_->close()) || !channel_closed) {
      return false;
    }
    is_on_host_ = false;
    running_ = nullptr;
    return !pipeline_ || pipeline_->close();
  }

  void list_awaited(std::vector<Rank>& ranks) const override {
    if (running_ != nullptr) {
      running_->list_awaited(ranks);
    }
    if (channel_) {
      channel_->list_awaited(ranks);
    }
  }

 private:
  bool only_follows() const { return call().memory == MemoryKind::host && chunks_.count() > 1; }
  Turns& wire_turns() const { return core_of(team()).order().wire_turns; }

  // The progress thread starts no GPU call while a stream is held, and a peer may need one of those
  // before it makes this call.
  bool poll_readiness(bool on_stream) override {
    CoreContext& context = core_of(context_);
    if (!on_stream || !context.scheduler().has_unstarted_gpu_calls()) {
      return true;
    }
    ready_at_ = ready_at_.value_or(now() + context.setup_timeout());
    return now() > *ready_at_;
  }

  Steps run() override {
    ready_at_.reset();
    is_on_host_ = true;
    unfilled_.clear();
    const std::uint64_t ticket = call().domain == 0 ? wire_turns().take_ticket() : 0;
    if (!only_follows()) {
      pipeline_->start();
      co_await Until([this] { return pipeline_->has_input(0); });
    }
    if (call().domain == 0) {
      co_await Until([this, ticket] { return wire_turns().is_next(ticket); });
      take_envelope();
    }
    bool has_gpu_buffers = !only_follows();
    if (channel_) {
      channel_->begin({envelope().domain_key, envelope().sequence, second_signature()});
    }
    if (channel_ && !may_hide_kind(call().op)) {
      co_await agree(*channel_, has_gpu_buffers, [](bool& mine, bool theirs) { mine |= theirs; });
    }
    Steps rest = has_gpu_buffers ? run_chunks() : run_whole();
    co_await rest;
  }

  Steps run_whole() {
    end_turn();
    co_await run_on_host(*first_);
    is_on_host_ = false;
  }

  Steps run_chunks() {
    Task* first = first_.get();
    if (only_follows()) {
      std::unique_ptr<Call> chunk = chunks_.call_of(call(), 0);
      pipeline_.emplace(context_, call(), chunks_, *chunk, StagedBuffers::pinned_copies).start();
      later_ = team().make_task(std::move(chunk));
      first = later_.get();
    }
    for (std::size_t index = 0; index < chunks_.count(); ++index) {
      co_await Until([this, index] { return pipeline_->has_input(index); });
      pipeline_->begin(index);
      if (index + 1 == chunks_.count()) {
        end_turn();
      }
      Steps chunk = index == 0 ? run_on_host(*first) : run_later_chunk(index);
      co_await chunk;
      pipeline_->end(index, unfilled_);
    }
    is_on_host_ = false;
    if (call().unfilled != nullptr) {
      call().unfilled->insert(call().unfilled->end(), unfilled_.begin(), unfilled_.end());
    }
    co_await Until([this] { return pipeline_->has_delivered(); });
  }

  Steps run_later_chunk(std::size_t index) {
    const Call& chunk = pipeline_->call_of(index);
    if (Chunks::goes_by_pairs(call(), index)) {
      co_await chunks_.exchange_by_pairs(*channel_, call(), chunk, index);
      channel_->close();
    } else {
      later_ = team().make_task(copy_of_call(chunk, MemoryKind::host));
      co_await run_on_host(*later_);
    }
  }

  Steps run_on_host(Task& task) {
    running_ = &task;
    co_await task.run_inside(*this);
    running_ = nullptr;
  }

  // Transports need their tasks to start in one order on all ranks, so no later call may start
  // before this one's last chunk.
  void end_turn() const {
    if (call().domain == 0) {
      wire_turns().end_turn();
    }
  }

  Context& context_;
  Chunks chunks_;
  std::optional<ChunkPipeline> pipeline_;
  std::vector<Bytes> unfilled_;
  std::optional<SplitWire> wire_;
  std::optional<Channel> channel_;  // For the vote, and for pieces that go pair by pair.
  std::unique_ptr<Task> first_;     // Of the first chunk, or of the whole call if it only follows.
  std::unique_ptr<Task> later_;
  Task* running_ = nullptr;
  std::optional<double> ready_at_;
  bool is_on_host_ = false;
};

}  // namespace

std::unique_ptr<Task> make_staged_task(Team& team, Call& call, std::unique_ptr<Call> twin,
                                       StagedBuffers buffers) {
  return std::make_unique<StagedTask>(team, call, Chunks(), std::move(twin), buffers);
}

std::unique_ptr<Task> make_staged_task(Team& team, Call& call, const Chunks& chunks) {
  std::unique_ptr<Call> first = call.memory == MemoryKind::host
                                    ? copy_of_call(call, MemoryKind::host)
                                    : chunks.call_of(call, 0);
  return std::make_unique<StagedTask>(team, call, chunks, std::move(first),
                                      StagedBuffers::pinned_copies);
}

}  // namespace stretto
