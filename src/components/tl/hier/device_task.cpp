#include "components/tl/hier/device_task.h"

#include <algorithm>

#include "core/context.h"

namespace stretto::hier {

DeviceTask::DeviceTask(Hierarchy& hierarchy, Call& call, HierBody body)
    : Task(hierarchy.team, call), hierarchy_(hierarchy) {
  Levels levels{hierarchy, Level(hierarchy.node_team, call, &schedule_),
                Level(hierarchy.rail, call, &schedule_),
                Channel(team().wire(), team(), team().everyone()), &schedule_};
  body(levels, call).advance();  // Building a schedule never suspends.
}

bool DeviceTask::runs_unattended() const {
  return std::any_of(schedule_.steps.begin(), schedule_.steps.end(),
                     [](const Schedule::Step& step) { return step.task->runs_unattended(); });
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
  for (const Schedule::Step& step : schedule_.steps) {
    step.task->order_on(stream);
  }
  Task::order_on(stream);
}

Steps DeviceTask::run() {
  const std::uint64_t run_number = hierarchy_.runs_started++;
  return call().stream ? run_on_stream(run_number) : run_without_stream(run_number);
}

Steps DeviceTask::await_earlier_runs(std::uint64_t run_number) {
  co_await Until([this, run_number] { return hierarchy_.runs_completed == run_number; });
}

Steps DeviceTask::run_on_stream(std::uint64_t run_number) {
  team().context().run_to_end(await_earlier_runs(run_number),
                              "ending the team's GPU calls that have no stream");
  std::vector<Steps> runs;
  for (const Schedule::Step& step : schedule_.steps) {
    runs.emplace_back(step.task->run_nested()).advance();
  }
  ++hierarchy_.runs_completed;
  co_await Until([this, &runs] {
    bool all_ended = true;
    for (std::size_t place = 0; place < runs.size(); ++place) {
      all_ended = may_touch(*schedule_.steps[place].task) && runs[place].advance() && all_ended;
    }
    return all_ended;
  });
}

Steps DeviceTask::run_without_stream(std::uint64_t run_number) {
  co_await await_earlier_runs(run_number);
  for (const Schedule::Step& step : schedule_.steps) {
    co_await Until([this] { return !team().context().on_progress_thread(); });
    step.task->order_plainly();
    co_await step.task->run_nested();
  }
  ++hierarchy_.runs_completed;
}

// The progress thread keeps away from kernels, whose driver calls could block it.
bool DeviceTask::may_touch(const Task& step) const {
  return step.runs_unattended() || !team().context().on_progress_thread();
}

bool DeviceTask::close() noexcept {
  bool all_closed = true;
  for (const Schedule::Step& step : schedule_.steps) {
    all_closed = may_touch(*step.task) && step.task->close() && all_closed;
  }
  return all_closed;
}

void DeviceTask::list_awaited(std::vector<Rank>& ranks) const {
  for (const Schedule::Step& step : schedule_.steps) {
    list_awaited_by(*step.task, *step.sub_team, ranks);
  }
}

}  // namespace stretto::hier
