// tl/hier: collectives in two levels, inside each node and between nodes.
#include <array>

#include "algorithms/channel_transport.h"
#include "algorithms/ep/algorithms.h"
#include "component/context.h"
#include "component/entry_point.h"
#include "component/split_wire.h"
#include "components/tl/hier/algorithms.h"
#include "components/tl/hier/device_team.h"

namespace stretto::hier {
namespace {

constexpr BytesSetting scratch_size{
    "TL_HIER_SCRATCH_SIZE",
    "4M",
    "How much data a leader holds for its node at a time. Longer calls go in rounds.",
    {.least = 64, .most = 1024 * mib, .team_wide = true}};

constexpr BytesSetting aggregation_limit{"TL_HIER_A2AV_SPLIT_NODE_THRESH",
                                         "1k",
                                         "The longest alltoall(v) block that the leaders "
                                         "aggregate. Longer ones go straight to their rank.",
                                         {.team_wide = true}};

constexpr MemoryKinds on_device = only(MemoryKind::cuda) | only(MemoryKind::cuda_managed);
constexpr MemoryKinds anywhere = only(MemoryKind::host) | on_device;
constexpr std::string_view rails_for_gpus =
    "GPU memory: each rank of a node takes a share across; for equal nodes";

struct HierAlgorithm : Algorithm {
  HierBody body;
};

// Where upstream's cl/hier has an algorithm, it has the same name and number here.
constexpr auto collectives = std::to_array<HierAlgorithm>({
    {{Op::allgather, "gab", "gather in nodes, allgather among leaders, bcast"}, allgather_gab},
    {{Op::allgatherv, "gab", "gather in nodes, allgather among leaders, bcast"}, allgather_gab},
    {{Op::allreduce, "rab", "reduce in nodes, allreduce among leaders, bcast"}, allreduce_rab},
    {{Op::allreduce, "split_rail", "each rank of a node takes a share across; for equal nodes",
      anywhere},
     allreduce_split_rail},
    {{Op::alltoall, "node_split", "short blocks aggregated per pair of nodes"},
     alltoall_node_split},
    {{Op::alltoallv, "node_split", "short blocks aggregated per pair of nodes"},
     alltoall_node_split},
    {{Op::barrier, "2step", "fanin in nodes, barrier among leaders, fanout"}, barrier_2step},
    {{Op::bcast, "2step", "between nodes, then inside them", anywhere}, bcast_2step},
    {{Op::reduce, "2step", "inside nodes, then between them"}, reduce_2step},
    {{Op::reduce_scatter, "rrs", "reduce in nodes, reduce_scatter among leaders, scatter"},
     reduce_scatter_rrs},
    {{Op::reduce_scatterv, "rrs", "reduce in nodes, reduce_scatter among leaders, scatter"},
     reduce_scatter_rrs},
    {{Op::allgather, "split_rail", rails_for_gpus, on_device}, allgather_split_rail},
    {{Op::allgatherv, "split_rail", rails_for_gpus, on_device}, allgather_split_rail},
    {{Op::reduce, "split_rail", rails_for_gpus, on_device}, reduce_split_rail},
    {{Op::reduce_scatter, "split_rail", rails_for_gpus, on_device}, reduce_scatter_split_rail},
    {{Op::reduce_scatterv, "split_rail", rails_for_gpus, on_device}, reduce_scatter_split_rail},
});

// Null for an expert algorithm, which runs over the whole team's wire.
HierBody body_of(const Algorithm& algorithm) {
  const bool is_collective = static_cast<std::size_t>(algorithm.op) < collective_count;
  return is_collective ? static_cast<const HierAlgorithm&>(algorithm).body : nullptr;
}

// A team's side of tl/hier. It owns the sub-teams for host and for device memory.
class HierTeam final : public TransportTeam {
 public:
  HierTeam(Team& team, const Limits& limits)
      : hierarchy_(team, limits),
        devices_(hierarchy_),
        wire_(team, team.wire()),
        experts_(team, wire_, {}) {}

  bool needs_preparing() const override { return true; }
  Steps prepare() override { return hierarchy_.form("host"); }
  bool preparing_can_fail() const override { return false; }

  bool supports(const Algorithm& algorithm, const Call& call) const override {
    if (call.memory != MemoryKind::host) {
      return devices_.supports(call);
    }
    // Runs keep post order in domain 0, and carry their own numbers in the init-order domain.
    return (call.domain == 0 || call.domain == init_order_domain) &&
           (body_of(algorithm) != allreduce_split_rail || hierarchy_.has_equal_nodes);
  }

  std::optional<SetUpStep> missing_set_up(const Algorithm& /*algorithm*/,
                                          const Call& /*call*/) const override {
    return devices_.missing_set_up();
  }
  Steps set_up(const SetUpStep& /*step*/, const Call& call) override {
    return devices_.set_up(call);
  }

  std::unique_ptr<Task> make_task(const Algorithm& algorithm, Call& call) override {
    if (call.memory != MemoryKind::host) {
      return devices_.make_task(call, body_of(algorithm));
    }
    if (const HierBody body = body_of(algorithm)) {
      return std::make_unique<HierTask>(hierarchy_, call, body);
    }
    return experts_.make_task(algorithm, call);
  }

 private:
  Hierarchy hierarchy_;
  DeviceTeam devices_;
  SplitWire wire_;
  ChannelTeam experts_;
};

// A context's side of tl/hier. It holds only the settings.
class HierContext final : public TransportContext {
 public:
  explicit HierContext(const Config& config)
      : limits_{config.get(scratch_size), config.get(aggregation_limit)} {}

  std::unique_ptr<TransportTeam> join(Team& team) override {
    return std::make_unique<HierTeam>(team, limits_);
  }

 private:
  Limits limits_;
};

// The component: its algorithms, settings and default selection.
class HierTransport final : public Transport {
 public:
  std::string_view name() const override { return "hier"; }
  std::vector<const Setting*> settings() const override {
    return {&scratch_size, &aggregation_limit};
  }
  std::uint32_t score() const override { return 20; }

  std::vector<const Algorithm*> algorithms() const override {
    std::vector<const Algorithm*> all = node_aware_expert_algorithms();
    for (const Algorithm& algorithm : collectives) {
      all.push_back(&algorithm);
    }
    return all;
  }

  // Where blocks are long, a leader saves no bytes and becomes the bottleneck, so tl/ucp goes
  // first. Short calls on a GPU are staged whole, which takes fewer launches.
  std::string default_tuning(const TeamShape& shape) const override {
    const std::uint64_t gathered = 64 * kib * shape.size;
    return fmt::format(
        "alltoall:{0}-inf:5#allgather:host:{1}-inf:5#reduce_scatter:host:64k-inf:5#"
        "allreduce,bcast,reduce:cuda,cuda_managed:0-64k:0#"
        "reduce_scatter:cuda,cuda_managed:0-64k:0#"
        "allgather,allgatherv,reduce_scatterv:cuda,cuda_managed:0-{1}:0{2}",
        kib * shape.size + 1, gathered,
        has_equal_nodes(shape) ? "#allreduce:256k-inf:@split_rail" : "");
  }

  bool serves(const TeamShape& shape) const override {
    return shape.nodes > 1 && shape.max_per_node > 1;
  }

  std::unique_ptr<TransportContext> open(Context& context, const Logger& /*log*/) const override {
    return std::make_unique<HierContext>(context.config());
  }
};

}  // namespace
}  // namespace stretto::hier

STRETTO_COMPONENT(stretto::hier::HierTransport);
