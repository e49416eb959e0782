// A v-collective on a rank that has no bytes and was given no memory kind. It runs the protocol of
// the kind that its peers name, and counts as a host call until they have.
#include "core/context.h"
#include "core/staging/bounce_buffers.h"
#include "core/staging/staging_selector.h"

namespace stretto {
namespace {

// A task that wraps the host's or the device's, whichever the peers turn out to use.
class UndecidedTask final : public Task {
 public:
  UndecidedTask(Team& team, Call& call, std::shared_ptr<KindRound> round)
      : Task(team, call),
        staging_selector_(*team.staging_selector()),
        round_(std::move(round)),
        inner_(team.make_task(copy_of_call(call, MemoryKind::host))) {
    StagingSelector::label(*this, *inner_);
  }

  bool follows_stream() const override { return true; }
  bool runs_unattended() const override { return has_started_ && inner_->runs_unattended(); }

  // A stream says as much as a kind does, and its work cannot wait for the peers.
  void order_on(void* stream) override {
    const Context::Entered entered(team().context());
    if (inner_->call().memory == MemoryKind::host) {
      staging_selector_.await_decisions();
      decide(staging_selector_.make_decided(call(), MemoryKind::cuda));
    }
    inner_->order_on(stream);
    Task::order_on(stream);
  }

  bool close() noexcept override {
    if (staging_selector_.is_deciding()) {
      return false;
    }
    uncount();
    return inner_->close();
  }

  void list_awaited(std::vector<Rank>& ranks) const override {
    if (has_started_) {
      inner_->list_awaited(ranks);
    } else if (round_) {
      round_->list_awaited(ranks);
    }
  }

 private:
  Steps run() override {
    has_started_ = false;
    if (call().stream) {
      staging_selector_.await_decisions();
    } else {
      if (inner_->call().memory != MemoryKind::host && !inner_->runs_on_device()) {
        decide(team().make_task(copy_of_call(call(), MemoryKind::host)));  // As in `learn_kind`.
      }
      inner_->order_plainly();
      is_counted_ = true;
      staging_selector_.count_undecided(+1);
      const std::uint64_t place = staging_selector_.queue_up();
      co_await Until([this, place] { return staging_selector_.is_next(place) && learn_kind(); });
      staging_selector_.leave_queue();
      uncount();
      if (inner_->call().memory == MemoryKind::host) {
        take_envelope();
      }
    }
    has_started_ = true;
    co_await StagingSelector::run_inside(*this, *inner_);
  }

  // A team's first GPU call blocks, and tasks may be polled meanwhile, this one too.
  bool learn_kind() {
    if (staging_selector_.is_deciding() || knows_kind_) {
      return !staging_selector_.is_deciding();
    }
    const bool has_answer = round_ && round_->has_ended();
    if (has_answer ? round_->agreed() == KindRound::no_more : staging_selector_.rounds_are_over()) {
      fail(UCC_ERR_INVALID_PARAM,
           "a rank has captured a v-collective, so one with no bytes must name its mem_type");
    }
    if (!has_answer) {
      return false;
    }
    if (round_->agreed() != MemoryKind::host) {
      // A staged task would only run the host's, and behind the calls that were posted since.
      if (auto task = staging_selector_.make_decided(call(), round_->agreed());
          task->runs_on_device()) {
        decide(std::move(task));
      }
    }
    round_.reset();
    return knows_kind_ = true;
  }

  void decide(std::unique_ptr<Task> task) {
    inner_ = std::move(task);
    round_.reset();
    knows_kind_ = true;
    StagingSelector::label(*this, *inner_);
  }

  void uncount() {
    if (std::exchange(is_counted_, false)) {
      staging_selector_.count_undecided(-1);
    }
  }

  StagingSelector& staging_selector_;
  std::shared_ptr<KindRound> round_;  // Null once the kind is known, or if no peer will tell it.
  std::unique_ptr<Task> inner_;
  bool knows_kind_ = false;
  bool is_counted_ = false;
  bool has_started_ = false;
};

}  // namespace

std::unique_ptr<Task> make_undecided_task(Team& team, Call& call,
                                          std::shared_ptr<KindRound> round) {
  return std::make_unique<UndecidedTask>(team, call, std::move(round));
}

}  // namespace stretto
