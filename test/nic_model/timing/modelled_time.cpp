// modelled_time: what tl/mlx5's alltoall takes by the NIC model's clock.
#include <fmt/format.h>

#include <CLI/CLI.hpp>
#include <algorithm>
#include <cmath>

#include "clocked_cluster.h"

namespace stretto::mlx5 {
namespace {

using nic_model::Timing;

constexpr int skipped = 77;
constexpr double most_buffer_bytes = 1024.0 * mib;
// On this clock, time counts the round trips that lie in turn.
constexpr Timing only_round_trips{HUGE_VAL, HUGE_VAL, 0.5, 0, 0};

struct Request {
  Rank nodes = 2;
  Rank ranks = 2;
  Rank nics = 1;
  std::vector<std::size_t> sizes{8};
  bool counts_round_trips = false;
};

// One write for each pair of ranks on different nodes, with no handshake and no matching. Each rank
// posts its own, and all NICs share them.
double least_pairwise_ns(const Request& request, std::size_t message) {
  const Timing timing;
  const double of_a_rank = static_cast<double>(request.ranks) * (request.nodes - 1);
  const double of_a_nic = of_a_rank * request.ranks / request.nics;
  return 4 * timing.bus_ns + timing.wire_ns +
         std::max({of_a_rank * timing.post_ns, of_a_nic / timing.messages_per_ns,
                   of_a_nic * static_cast<double>(message) / timing.bytes_per_ns});
}

void print_times(const Request& request) {
  require(request.ranks % request.nics == 0, "--nics must divide --ranks");
  const double everyone = static_cast<double>(request.nodes) * request.ranks;
  require(everyone * everyone * static_cast<double>(std::ranges::max(request.sizes)) <=
              most_buffer_bytes,
          "the send buffers of all ranks may take at most 1 GiB");
  nic_model::Model model({.device_count = request.nics});
  setenv("UCC_TL_MLX5_PROBE_INTERVAL", "inf", 1);  // Probes follow the real clock.
  const std::vector declared = Settings::declared();
  Config config(declared);
  config.read_environment("");
  const Settings settings(config);
  ClockedCluster cluster(model, settings, request.nodes, request.ranks, request.nics);

  const auto cell = [&](const std::optional<Plan>& plan) {
    return !plan ? "-"
                 : fmt::format("{:.1f}", request.counts_round_trips
                                             ? cluster.time(*plan, only_round_trips)
                                             : cluster.time(*plan, {}) / 1000);
  };
  constexpr std::string_view row = "{:>8}{:>12}{:>12}{:>12}\n";
  fmt::print("Modelled {}, on {} nodes of {} ranks and {} NIC(s)\n",
             request.counts_round_trips ? "round trips in turn" : "microseconds", request.nodes,
             request.ranks, request.nics);
  fmt::print(row, "Bytes", "transpose", "key_to_key", "pairwise");
  for (const std::size_t message : request.sizes) {
    const std::string transposed = cell(cluster.transposing(message));
    fmt::print(row, message, transposed, cell(cluster.key_to_key(message)),
               request.counts_round_trips
                   ? "-"
                   : fmt::format("{:.1f}", least_pairwise_ns(request, message) / 1000));
  }
  if (model.report().violations != 0) {
    fail(UCC_ERR_NO_MESSAGE, "{}", model.report().first_violation.data());
  }
}

int run_command_line(int count, char** words) {
  CLI::App app(
      "Times tl/mlx5's alltoall by the NIC model's clock, under its UCC_TL_MLX5_ settings.");
  Request request;
  app.add_option("--nodes", request.nodes, "Nodes")->check(CLI::Range(2U, nic_model::max_nodes));
  app.add_option("--ranks", request.ranks, "Ranks on each node")->check(CLI::Range(1, 1024));
  app.add_option("--nics", request.nics, "NICs that each node uses")
      ->check(CLI::Range(1, nic_model::max_devices));
  app.add_option("--bytes", request.sizes, "Bytes for each pair of ranks, such as 8,128")
      ->delimiter(',')
      ->check(CLI::PositiveNumber);
  app.add_flag("--round-trips", request.counts_round_trips, "Count round trips in place of time");
  CLI11_PARSE(app, count, words);
  if (!nic_model::Model::can_run()) {
    fmt::print("modelled_time: this machine forbids process_vm_readv, which the model needs\n");
    return skipped;
  }
  try {
    print_times(request);
  } catch (const std::exception& error) {
    fmt::print(stderr, "modelled_time: {}\n", error.what());
    return 1;
  }
  return 0;
}

}  // namespace
}  // namespace stretto::mlx5

int main(int count, char** words) { return stretto::mlx5::run_command_line(count, words); }
