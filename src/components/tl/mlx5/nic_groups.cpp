#include "components/tl/mlx5/nic_groups.h"

#include <algorithm>
#include <cstdlib>

#include "base/hash.h"
#include "component/service.h"

namespace stretto::mlx5 {
namespace {

// What one rank tells the others of its ports.
struct Offer {
  static constexpr std::uint16_t none = UINT16_MAX;

  std::uint32_t best_ports = 0;  // A hash of their names.
  std::uint16_t count = 0;
  std::uint16_t chosen = none;
  // The launcher's count of ranks on the node, or zero, and the port that follows from it.
  std::uint16_t job_ranks = 0;
  std::uint16_t port_in_job = 0;
  bool has_failed = false;
};

// The rank's place among the job's ranks on its node, from torchrun, Open MPI, Hydra or Slurm.
std::optional<std::pair<unsigned, unsigned>> place_on_node() {
  for (const auto& [index_name, count_name] :
       {std::pair("LOCAL_RANK", "LOCAL_WORLD_SIZE"),
        std::pair("OMPI_COMM_WORLD_LOCAL_RANK", "OMPI_COMM_WORLD_LOCAL_SIZE"),
        std::pair("MPI_LOCALRANKID", "MPI_LOCALNRANKS"),
        std::pair("SLURM_LOCALID", "SLURM_STEP_TASKS_PER_NODE")}) {
    const char* index = std::getenv(index_name);
    const char* count = std::getenv(count_name);
    if (index != nullptr && count != nullptr && std::atoi(count) > 0) {
      return std::pair(std::atoi(index), std::atoi(count));
    }
  }
  return std::nullopt;
}

Offer offer_of(ContextResources& shared) {
  if (shared.ports.empty()) {
    try {
      shared.ports = usable_ports(shared.settings);
    } catch (const Error&) {
      return {};  // Only a leader needs a port, and it reports this when it opens one.
    }
  }
  Offer offer{.chosen = static_cast<std::uint16_t>(shared.own_port.value_or(Offer::none)),
              .has_failed = shared.all_nics_have_failed};
  for (const PortChoice& port : shared.ports) {
    if (port.rank() == shared.ports.front().rank()) {
      offer.best_ports = hash_of(offer.best_ports, std::string_view(port.name()));
      ++offer.count;
    }
  }
  if (const std::optional place = place_on_node()) {
    const std::size_t near_or_far =
        std::ranges::count(shared.ports, shared.ports.front().grade(), &PortChoice::grade);
    offer.job_ranks = place->second;
    offer.port_in_job = place->first * near_or_far / place->second % offer.count;
  }
  return offer;
}

// The ranks that have the same best ports take them in consecutive runs, which need no packing. A
// team with too few of them goes by the whole job, or all such teams would take the same ports.
void choose_ports(std::span<const Rank> node, std::span<Offer> offers) {
  std::map<std::uint32_t, std::vector<Rank>> ranks_by_ports;
  for (const Rank rank : node) {
    ranks_by_ports[offers[rank].best_ports].push_back(rank);
  }
  for (const auto& [ports, ranks] : ranks_by_ports) {
    for (std::size_t position = 0; position < ranks.size(); ++position) {
      if (Offer& offer = offers[ranks[position]]; offer.chosen == Offer::none) {
        const bool is_part = ranks.size() < offer.count && node.size() < offer.job_ranks;
        offer.chosen = is_part ? offer.port_in_job : position * offer.count / ranks.size();
      }
    }
  }
}

}  // namespace

Steps group_by_nic(Team& team, ContextResources& shared, std::optional<Grouping>& groups) {
  Channel channel = team.service_channel("tl/mlx5 ports");
  const Offer mine = offer_of(shared);
  std::vector<Offer> offers(team.size());
  const Bytes all = std::as_writable_bytes(std::span(offers));
  co_await share(channel, bytes_of(mine), all);

  std::vector<std::uint64_t> labels(team.size());
  for (Rank node = 0; node < team.nodes().count(); ++node) {
    const std::span<const Rank> members = team.nodes().members(node);
    choose_ports(members, offers);
    for (const Rank rank : members) {
      // A rank that has no port follows the node's first.
      const Offer& offer = offers[offers[rank].count != 0 ? rank : members[0]];
      labels[rank] = hash_of(node, offer.best_ports, offer.chosen);
    }
  }
  if (mine.count != 0 && !shared.own_port) {
    shared.own_port = offers[team.rank()].chosen;
  }
  Grouping by_nic(labels);
  if (by_nic.count() > team.nodes().count() && std::ranges::none_of(offers, &Offer::has_failed)) {
    groups = std::move(by_nic);
  }
}

}  // namespace stretto::mlx5
