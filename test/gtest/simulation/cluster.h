// Simulated GPUs on several nodes, which launch the internode kernels as their tasks do. The
// intranode kernels are left out, so no row moves between two ranks of one node.
#pragma once

#include <deque>
#include <functional>
#include <optional>

#include "components/tl/cuda/ep/internode/params.h"
#include "components/tl/cuda/ep/internode/relay_map_builder.h"
#include "simulation/network.h"
#include "simulation/sparse_memory.h"
#include "topo/grouping.h"

namespace stretto::test::simulation {

inline constexpr std::uint32_t shared_bytes = 99 * kib;  // As the smallest GPU has.

// The node of each rank.
using Labels = std::vector<std::uint64_t>;
Labels equal_nodes(Rank nodes, Rank ranks_each);

struct ClusterOptions {
  Labels nodes;
  std::uint32_t blocks = 1;
  std::uint32_t chunk_bytes = 0;  // Zero takes the default.
  std::uint32_t half_window_bytes = 32 * mib;
  Network::Fault fault = Network::Fault::none;
  bool masks = false;  // Each rank must then be a node.
};

// A rank's memory for one plan.
struct Handle {
  stretto_ep_plan_args_t args{};
  std::vector<gpu::Route> routes;
  std::vector<gpu::Route> intranode_routes;
  std::vector<gpu::Gap> gaps;
  std::vector<gpu::QueueOffset> offsets;
  std::vector<std::uint32_t> max_pairs;

  std::uint32_t rows = 0;
  std::uint32_t plan_id = 0;
  gpu::RouteTable table{};
  gpu::InternodeState state{};
  gpu::PlanReport report{};
};

enum class Phase : std::uint8_t { send, receive };

// One rank. Each call returns when its kernels have ended.
class Gpu : NonMovable {
 public:
  Gpu(const ClusterOptions& options, const Grouping& nodes, const gpu::RelayMapBuilder& relay_maps,
      Rank rank, std::byte* arenas);

  void connect(Network& network) { queues_.channels = network.handle_of(rank()); }
  Bytes queue_memory() const { return queue_memory_.bytes(); }

  Rank rank() const { return queues_.relay_map.rank; }
  gpu::HostStatus& status() { return status_; }
  void set_timeout(std::uint64_t seconds) { dev_comm_.timeout_ns = seconds * 1'000'000'000; }
  // The rounds of all calls so far, and whether a call is open.
  std::uint64_t rounds() const;
  bool has_open_call() const { return open_rings_ != decltype(open_rings_){}; }

  gpu::TrialOutcome run_trial(double timeout_seconds);
  void plan(Handle& handle);
  // The caller fills in the buffers and formats of `params`.
  void dispatch(Handle& handle, gpu::DispatchParams params, Phase phase);
  void combine(Handle& handle, gpu::CombineParams params, Phase phase);

 private:
  template <class Params>
  void exchange(gpu::Kernel<gpu::InternodeParams<Params>> kernel, Handle& handle, Params params,
                const gpu::ChunkFormat& format, std::uint32_t rows_in_window, Phase phase);
  gpu::QueueParams queues_for(Handle& handle) const;

  std::uint32_t blocks_;
  Rank largest_node_;
  gpu::RelayTables tables_{};
  gpu::RingUsage ring_usage_{};
  std::array<std::uint8_t, gpu::rings_per_queue> open_rings_{};
  std::array<std::uint64_t, gpu::max_team_ranks> masked_from_{};
  gpu::HostStatus status_{};
  gpu::QueueParams queues_;
  SparseMemory queue_memory_;
  gpu::DeviceCommunicator dev_comm_;
};

class Cluster : NonMovable {
 public:
  explicit Cluster(const ClusterOptions& options);

  const Grouping& nodes() const { return nodes_; }
  Rank size() const { return static_cast<Rank>(gpus_.size()); }
  Gpu& gpu(Rank rank) { return gpus_[rank]; }
  Network& network() { return *network_; }

  // Runs `body` on all ranks at once, and expects no kernel to fail.
  void on_ranks(const std::function<void(Gpu&)>& body);

 private:
  Grouping nodes_;
  std::deque<SparseMemory> arenas_;  // By node.
  std::deque<Gpu> gpus_;
  std::optional<Network> network_;
};

}  // namespace stretto::test::simulation
