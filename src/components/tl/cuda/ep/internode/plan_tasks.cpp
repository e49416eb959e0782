// The count and plan tasks of a team that spans nodes.
#include "components/tl/cuda/ep/intranode/plan_tasks.h"

#include "components/tl/cuda/ep/internode/routes.h"
#include "components/tl/cuda/ep/internode/team.h"

namespace stretto::gpu {
namespace {

// The node layout kernel writes `tokens_per_node`, so the count or plan kernel must not.
NodeLayoutParams node_layout_of(const RelayMap& relay_map, const PartitionedRouting& routing,
                                stretto_ep_send_counts_t& counts) {
  return {.relay_map = relay_map,
          .routing = routing,
          .experts_per_rank = routing.experts_per_rank,
          .tokens_per_node = std::exchange(counts.tokens_per_node, nullptr)};
}

// A count that also counts the tokens for each node.
class InternodeCountTask final : public CountTask {
 public:
  InternodeCountTask(Team& team, Call& call, Device& device, const RelayMap& relay_map)
      : CountTask(team, call, device), relay_map_(relay_map) {}

 private:
  void enqueue_count(const CountParams& given, const LaunchShape& shape) override {
    CountParams params = given;
    const NodeLayoutParams node_layout =
        node_layout_of(relay_map_, params.routing, params.send_counts);
    launch(count_kernel(), params, shape);
    if (node_layout.tokens_per_node != nullptr) {
      launch(node_layout_kernel(), node_layout, {1, node_layout.threads()});
    }
  }

  RelayMap relay_map_;
};

// A plan whose counts are exchanged between nodes.
class InternodePlanTask final : public PlanTask {
 public:
  InternodePlanTask(Team& team, Call& call, InternodeCommunicator& internode_comm,
                    const RelayMap& nodes, bool low_latency)
      : PlanTask(team, call, internode_comm.comm(), low_latency,
                 std::make_unique<InternodeRoutes>(
                     internode_comm, checked_handle(call, internode_comm.comm().device()))),
        internode_comm_(internode_comm),
        nodes_(nodes) {
    const std::uint64_t needed =
        std::uint64_t{2} * (1 + internode_comm.network().relay_map().max_recv_queues) *
        counts_chunk_bytes({handle_.plan.routing.num_experts, team.size()});
    require(needed <= std::uint64_t{2} * comm().dev_comm_for(call).half_window_bytes,
            "{} experts need a UCC_TL_CUDA_WINDOW_SIZE of at least {}",
            handle_.plan.routing.num_experts, round_up(needed, 2 * line_bytes));
  }

 private:
  void enqueue_plan(const PlanParams& intranode, LaunchShape shape) override {
    const auto& routes = static_cast<const InternodeRoutes&>(*handle_.routes);
    const RelayMap& relay_map = internode_comm_.network().relay_map();
    InternodePlanParams params{
        intranode,
        internode_comm_.network().queue_params_for(routes.state(), intranode.dev_comm.signature),
        routes.max_pairs()};
    params.plan.table.routes = routes.all_routes();
    NodeLayoutParams before =
        node_layout_of(relay_map, intranode.routing, params.plan.plan.send_counts);
    if (internode_comm_.network().masks() && before.tokens_per_node != nullptr) {
      NodeLayoutParams count = before;
      count.relay_map = nodes_;
      launch(node_layout_kernel(), count, {1, count.threads()});
      before.tokens_per_node = nullptr;
    }
    before.offsets = routes.offsets();
    before.max_pairs = routes.max_pairs();

    const LaunchShape by_node{std::min(relay_map.nodes, routes.blocks()), before.threads()};
    internode_comm_.network().channels().wake();
    launch(node_layout_kernel(), before, by_node);
    launch(internode_plan_kernel(intranode.table.by_rank), params, shape);
    launch(node_layout_kernel(), before.after_plan(routes.all_routes(), intranode.table.routes),
           by_node);
  }

  InternodeCommunicator& internode_comm_;
  RelayMap nodes_;  // The real ones, which differ from the network's if the team masks.
};

}  // namespace

std::unique_ptr<Task> make_internode_count(Team& team, Call& call, Device& device,
                                           const RelayMap& relay_map) {
  return std::make_unique<InternodeCountTask>(team, call, device, relay_map);
}

std::unique_ptr<Task> make_internode_plan(Team& team, Call& call,
                                          InternodeCommunicator& internode_comm,
                                          const RelayMap& nodes, bool low_latency) {
  return std::make_unique<InternodePlanTask>(team, call, internode_comm, nodes, low_latency);
}

}  // namespace stretto::gpu
