// tl/nccl: GPU collectives and messages through the process's own NCCL.
#include <map>

#include "component/context.h"
#include "component/entry_point.h"
#include "components/tl/nccl/connect.h"
#include "components/tl/nccl/team.h"

namespace stretto::nccl {
namespace {

// A reduction's first algorithm accepts what the other declines, and so is its fallback.
std::vector<NcclAlgorithm> list_algorithms() {
  constexpr MemoryKinds on_gpu = only(MemoryKind::cuda) | only(MemoryKind::cuda_managed);
  std::vector<NcclAlgorithm> all;
  for (std::size_t index = 0; index < collective_count; ++index) {
    const auto op = static_cast<Op>(index);
    if (reduces(op)) {
      all.push_back({{op, "rank_order", "NCCL moves the terms, and a kernel reduces them", on_gpu},
                     Method::rank_order});
    }
    all.push_back({{op, "native", "NCCL's collective, or its sends and receives", on_gpu}});
  }
  return all;
}

// Whether NCCL would take two of the team's nodes for one, as it does under UCC_NODE_MAP.
bool merges_nodes(const Team& team) {
  std::map<std::uint64_t, std::uint64_t> node_of_host;
  for (Rank rank = 0; rank < team.size(); ++rank) {
    const Peer& peer = team.peer(rank);
    if (node_of_host.emplace(host_id_of(peer), peer.location.node).first->second !=
        peer.location.node) {
      return true;
    }
  }
  return false;
}

// tl/nccl's state for one context. It holds only the settings.
class NcclContext final : public TransportContext {
 public:
  NcclContext(const Transport& transport, const Config& config, const Logger& log)
      : transport_(transport), settings_(config), log_(log) {}

  std::vector<std::byte> address() const override {
    const std::uint64_t host = host_id();
    return {bytes_of(host).begin(), bytes_of(host).end()};
  }

  // A sub-team's parent has declined the call already, and would only hold more communicators.
  std::unique_ptr<TransportTeam> join(Team& team) override {
    if (team.is_subteam() || merges_nodes(team)) {
      return nullptr;
    }
    return std::make_unique<NcclTeam>(team, transport_, settings_, log_);
  }

 private:
  const Transport& transport_;
  Settings settings_;
  Logger log_;
};

// The component's entry point, which lists its settings and algorithms.
class NcclTransport final : public Transport {
 public:
  std::string_view name() const override { return transport_name; }
  // Between tl/cuda, which serves no collective across nodes, and tl/hier, which stages.
  std::uint32_t score() const override { return 25; }

  std::vector<const Setting*> settings() const override {
    return {&batch_invariant_setting, &scratch_size_setting, &wait_timeout_setting};
  }

  std::vector<const Algorithm*> algorithms() const override {
    std::vector<const Algorithm*> all;
    all.reserve(algorithms_.size());
    for (const Algorithm& algorithm : algorithms_) {
      all.push_back(&algorithm);
    }
    return all;
  }

  std::string default_tuning(const TeamShape& /*shape*/) const override { return "@native"; }

  bool serves(const TeamShape& shape) const override { return shape.size > 1; }

  std::unique_ptr<TransportContext> open(Context& context, const Logger& log) const override {
    if (!gpu::has_driver() || !open_library()) {
      return nullptr;
    }
    return std::make_unique<NcclContext>(*this, context.config(), log);
  }

 private:
  const std::vector<NcclAlgorithm> algorithms_ = list_algorithms();
};

}  // namespace
}  // namespace stretto::nccl

STRETTO_COMPONENT(stretto::nccl::NcclTransport);
