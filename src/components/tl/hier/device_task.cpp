#include "components/tl/hier/device_task.h"

#include <algorithm>

#include "core/context.h"

namespace stretto::hier {

DeviceTask::DeviceTask(Hierarchy& hierarchy, Call& call, HierBody body)
    : Task(hierarchy.team, call), hierarchy_(hierarchy) {
  Tiers tiers{hierarchy, Level(hierarchy.neighbours, call, &script_),
              Level(hierarchy.rail, call, &script_),
              Channel(team().wire(), team(), team().everyone()), &script_};
  body(tiers, call).advance();  // Writing a script never waits.
}

bool DeviceTask::runs_unattended() const {
  return std::any_of(script_.steps.begin(), script_.steps.end(),
                     [](const Script::Step& step) { return step.task->runs_unattended(); });
}

// A rank that has no staged step must refuse a capture too, since its peers do.
void DeviceTask::order_on(void* stream) {
  const Context::Entered entered(team().context());
  const void* sample = call().src.size() != 0 ? call().src.data() : nullptr;
  if (Stager::of(team().context()).copier_for(sample).is_capturing(stream)) {
    fail(UCC_ERR_NOT_SUPPORTED,
         "{} is staged through the host, which a graph cannot replay. Nothing was captured",
         describe());
  }
  for (const Script::Step& step : script_.steps) {
    step.task->order_on(stream);
  }
  Task::order_on(stream);
}

Steps DeviceTask::run() {
  const std::uint64_t turn = hierarchy_.turns_given++;
  return call().stream ? run_on_stream(turn) : run_plainly(turn);
}

Steps DeviceTask::await_turn(std::uint64_t turn) {
  co_await Until([this, turn] { return hierarchy_.turns_ended == turn; });
}

Steps DeviceTask::run_on_stream(std::uint64_t turn) {
  team().context().run_to_end(await_turn(turn), "ending the team's plainly posted GPU calls");
  std::vector<Steps> runs;
  for (const Script::Step& step : script_.steps) {
    runs.emplace_back(step.task->run_nested()).advance();
  }
  ++hierarchy_.turns_ended;
  co_await Until([this, &runs] {
    bool all_ended = true;
    for (std::size_t place = 0; place < runs.size(); ++place) {
      all_ended = may_touch(*script_.steps[place].task) && runs[place].advance() && all_ended;
    }
    return all_ended;
  });
}

Steps DeviceTask::run_plainly(std::uint64_t turn) {
  co_await await_turn(turn);
  for (const Script::Step& step : script_.steps) {
    co_await Until([this] { return !team().context().on_progress_thread(); });
    step.task->order_plainly();
    co_await step.task->run_nested();
  }
  ++hierarchy_.turns_ended;
}

// The progress thread keeps away from kernels, whose driver calls could block it.
bool DeviceTask::may_touch(const Task& step) const {
  return step.runs_unattended() || !team().context().on_progress_thread();
}

bool DeviceTask::close() noexcept {
  bool all_closed = true;
  for (const Script::Step& step : script_.steps) {
    all_closed = may_touch(*step.task) && step.task->close() && all_closed;
  }
  return all_closed;
}

void DeviceTask::list_awaited(std::vector<Rank>& ranks) const {
  for (const Script::Step& step : script_.steps) {
    list_awaited_by(*step.task, *step.sub_team, ranks);
  }
}

}  // namespace stretto::hier
