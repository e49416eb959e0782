#include "core/task/deferred_task.h"

#include "base/clock.h"
#include "component/yielding.h"
#include "core/task/wrapper_task.h"

namespace stretto {
namespace {

// The best candidate that supports the call and does not yield it, or else the best that yields it.
const Candidate* choose_for_device(const Selection& selection, const Call& call) {
  const auto yields = [&](const Candidate& candidate) {
    const auto* team = dynamic_cast<const Yielding*>(selection.member_for(candidate).team.get());
    return team != nullptr && team->yields(*candidate.algorithm, call, candidate.has_user_rule);
  };
  const Candidate* best = selection.choose(call);
  if (best == nullptr || !yields(*best)) {
    return best;
  }
  for (const Candidate& other :
       selection.scores().candidates(call.op, call.memory, call.agreed_size)) {
    if (other.transport_index != best->transport_index &&
        selection.member_for(other).team->supports(*other.algorithm, call) && !yields(other)) {
      return &other;
    }
  }
  return best;
}

// The choice of a transport for one call, through the set-up steps that its candidates ask for.
// A step may rule a candidate out, so the choice is made anew after each.
class PendingChoice {
 public:
  PendingChoice(CoreTeam& team, const Call& call) : team_(team), call_(call) {}

  // Returns whether the choice is final. It throws the error of a step that this call started.
  bool advance() {
    while (!awaited_ || awaited_->has_ended) {
      if (const auto run = std::exchange(awaited_, nullptr); run && run->error && is_starter_) {
        throw Error(*run->error);
      }
      candidate_ = choose_for_device(team_.selection(), call_);
      if (candidate_ == nullptr) {
        return true;
      }
      if (call_.domain != 0 && await_loading_of_kernels()) {
        continue;
      }
      const std::optional<SetUpStep> step =
          transport().missing_set_up(*candidate_->algorithm, call_);
      if (!step) {
        return true;
      }
      await(transport(), *step);
    }
    return false;
  }

  // Null if no transport takes the call.
  const Candidate* candidate() const { return candidate_; }
  TransportTeam& transport() const { return *team_.selection().member_for(*candidate_).team; }

  std::string describe_step() const {
    const SetUpStep& step = awaited_->step;
    return step.peer ? fmt::format("{} with {}", step.activity, team_.describe(*step.peer))
                     : std::string(step.activity);
  }

 private:
  void await(TransportTeam& owner, const SetUpStep& step) {
    TransportSetUps& set_ups = team_.core_context().scheduler().transport_set_ups();
    awaited_ = set_ups.find(owner, step);
    is_starter_ = awaited_ == nullptr;
    if (is_starter_) {
      awaited_ = set_ups.start(team_, owner, step, call_);
    }
  }

  // A message may stay on the device until later calls have ended, of any transport. Loading their
  // kernels would then wait for it, so all transports load theirs first. False if all have.
  bool await_loading_of_kernels() {
    const Selection& selection = team_.selection();
    for (const Candidate& other :
         selection.scores().candidates(call_.op, call_.memory, call_.agreed_size)) {
      TransportTeam& owner = *selection.member_for(other).team;
      if (const std::optional<SetUpStep> step = owner.missing_set_up(*other.algorithm, call_);
          step && step->waits_for_device) {
        await(owner, *step);
        return true;
      }
    }
    return false;
  }

  CoreTeam& team_;
  const Call& call_;
  const Candidate* candidate_ = nullptr;
  std::shared_ptr<const TransportSetUps::Run> awaited_;
  bool is_starter_ = false;
};

// A request whose transport is still being set up. It makes the real task when it is first posted.
class DeferredTask final : public WrapperTask, TransportSetUps::Waiter {
 public:
  DeferredTask(CoreTeam& team, Call& call, PendingChoice choice)
      : WrapperTask(team, call), team_(team), call_(call), choice_(std::move(choice)) {
    const Candidate& candidate = *choice_.candidate();
    CoreTeam::record_choice(*this, team.selection().member_for(candidate), *candidate.algorithm);
    set_ups().add_waiter(*this);
  }
  ~DeferredTask() override { set_ups().remove_waiter(*this); }

 private:
  TransportSetUps& set_ups() const { return team_.core_context().scheduler().transport_set_ups(); }

  void request_next_step() noexcept override {
    try {
      is_chosen_ = choice_.advance();
    } catch (...) {
      error_ = current_error();
    }
    if (is_chosen_ || error_) {
      set_ups().remove_waiter(*this);
    }
  }

  bool poll_readiness(bool on_stream) override {
    if (inner() == nullptr) {
      if (error_) {
        throw Error(*error_);
      }
      if (!is_chosen_) {
        choice_.transport().note_waiting_post();
        check_deadline();
        return false;
      }
      set_inner(team_.make_chosen_task(choice_.candidate(), call_));
    }
    const bool is_ready = inner_is_ready(on_stream);
    set_may_start_late(inner()->may_start_late());
    return is_ready;
  }

  // It counts from the post, since a persistent request may be made long before its peers'.
  void check_deadline() {
    deadline_ = deadline_.value_or(now() + team_.core_context().setup_timeout());
    if (now() > *deadline_) {
      const Error error(UCC_ERR_TIMED_OUT,
                        fmt::format("{}: some rank did not take part within UCC_SETUP_TIMEOUT",
                                    choice_.describe_step()));
      team_.fail(error);
      throw Error(error);
    }
  }

  CoreTeam& team_;
  Call& call_;
  PendingChoice choice_;
  bool is_chosen_ = false;
  std::optional<Error> error_;
  std::optional<double> deadline_;
};

}  // namespace

std::unique_ptr<Task> make_task_or_defer(CoreTeam& team, Call& call) {
  PendingChoice choice(team, call);
  if (choice.advance()) [[likely]] {
    return team.make_chosen_task(choice.candidate(), call);
  }
  choice.transport().check_arguments(call);
  return std::make_unique<DeferredTask>(team, call, std::move(choice));
}

}  // namespace stretto
