#include "components/tl/hier/hier_task.h"

namespace stretto::hier {

Bytes Tiers::device_scratch(const void* sample, std::size_t bytes) const {
  Stager& stager = Stager::of(hierarchy.team.context());
  script->scratch.push_back(stager.take_on_device(stager.copier_for(sample), bytes));
  return {script->scratch.back().get(), bytes};
}

void Tiers::finish_average(const Call& call, Bytes sum) const {
  if (call.reduction.op() == UCC_OP_AVG && script == nullptr) {
    const std::array<const std::byte*, 1> terms{sum.data()};
    call.reduction.reduce_last(sum, terms, hierarchy.team.size());
  }
}

HierTask::HierTask(Hierarchy& hierarchy, Call& call, HierBody body)
    : Task(hierarchy.team, call),
      hierarchy_(hierarchy),
      body_(body),
      tiers_{hierarchy, Level(hierarchy.neighbours, this->call()),
             Level(hierarchy.rail, this->call()),
             Channel(team().wire(), team(), team().everyone())} {}

// A run that does not reach its end fails the team, so no later one waits for its turn in vain.
Steps HierTask::run() {
  const bool takes_turn = call().domain == 0;
  if (takes_turn) {
    const std::uint64_t turn = hierarchy_.turns_given++;
    co_await Until([this, turn] { return hierarchy_.turns_ended == turn; });
  }
  tiers_.node.begin(envelope());
  tiers_.rail.begin(envelope());
  tiers_.channel.begin(envelope());
  co_await body_(tiers_, call());
  hierarchy_.turns_ended += takes_turn ? 1 : 0;
}

// The channel goes last, because the steps may be using its scratch.
bool HierTask::close() noexcept {
  const bool node_closed = tiers_.node.close();
  return tiers_.rail.close() && node_closed && tiers_.channel.close();
}

void HierTask::list_awaited(std::vector<Rank>& ranks) const {
  tiers_.node.list_awaited(ranks);
  tiers_.rail.list_awaited(ranks);
  tiers_.channel.list_awaited(ranks);
}

}  // namespace stretto::hier
