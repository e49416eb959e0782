#include "components/tl/hier/device_team.h"

#include "components/tl/hier/device_task.h"
#include "core/context.h"
#include "core/service.h"

namespace stretto::hier {
namespace {

// Each level takes its own average, which would truncate an integer twice.
bool reduces_in_two_levels(const Reduction& reduction) {
  const ucc_datatype_t type = reduction.type().handle();
  return reduction.op() != UCC_OP_AVG || type == UCC_DT_FLOAT16 || type == UCC_DT_BFLOAT16 ||
         type == UCC_DT_FLOAT32 || type == UCC_DT_FLOAT64;
}

}  // namespace

bool DeviceTeam::supports(const Call& call) {
  const bool scatters = call.op == Op::reduce_scatter || call.op == Op::reduce_scatterv;
  if (call.domain != 0 || !host_.has_equal_nodes || (scatters && !host_.is_in_node_order) ||
      !reduces_in_two_levels(call.reduction)) {
    return false;
  }
  if (!hierarchy_) {
    set_up(call);
  }
  return saves_traffic_;
}

void DeviceTeam::set_up(const Call& call) {
  constexpr std::string_view activity = "the team's first GPU call";
  Team& team = host_.team;
  try {
    team.context().run_to_end(hierarchy_.emplace(team, host_.limits).form("device"), activity);
    bool yes = node_runs_on_device(call);
    team.context().run_to_end(agree_on(yes), activity);
    saves_traffic_ = yes;
  } catch (const Error& error) {
    team.fail(error);  // Ranks may now differ in what they think of the vote.
    throw;
  }
}

// Without a GPU transport inside the nodes every step would be staged, which costs more than
// staging the call once.
bool DeviceTeam::node_runs_on_device(const Call& call) {
  Team& node = *hierarchy_->neighbours.team;
  if (node.staging_selector() == nullptr) {
    return false;
  }
  // It is never posted. Its buffer tells the transport which GPU is meant.
  Bytes sample = call.src.whole();
  for (Rank rank = 0; sample.empty(); ++rank) {
    sample = call.dst.block(rank);
  }
  Call probe{.op = Op::allreduce,
             .memory = call.memory,
             .in_place = true,
             .group = node.everyone(),
             .src = Buffer(sample.first(1)),
             .dst = Buffer(sample.first(1)),
             .reduction = Reduction(Datatype(UCC_DT_UINT8), UCC_OP_SUM)};
  seal_collective(probe);
  return (node.make_task(std::move(probe))->algorithm().memory & only(call.memory)) != 0;
}

Steps DeviceTeam::agree_on(bool& yes) {
  Channel channel = host_.team.service_channel("hier devices");
  co_await agree(channel, yes, [](bool& mine, bool theirs) { mine = mine && theirs; });
}

std::unique_ptr<Task> DeviceTeam::make_task(Call& call, HierBody body) {
  return std::make_unique<DeviceTask>(*hierarchy_, call, body);
}

}  // namespace stretto::hier
