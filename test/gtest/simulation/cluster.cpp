#include "simulation/cluster.h"

#include <gtest/gtest.h>

#include <numeric>

#include "components/tl/cuda/ep/internode/round_limits.h"
#include "simulation/grid.h"

namespace stretto::test::simulation {
namespace {

using namespace gpu;

constexpr std::uint32_t tile_bytes = 4 * kib;

template <class Params>
void launch(Kernel<Params> kernel, const Params& params, unsigned blocks, unsigned threads) {
  const auto function = reinterpret_cast<void (*)(Params)>(const_cast<void*>(kernel.function));
  run_grid(blocks, threads, [&] { function(params); });
}

std::size_t arena_bytes(const ClusterOptions& options) {
  return window_offset(max_ranks) + std::size_t{2} * options.half_window_bytes;
}

std::uint32_t chunk_bytes_for(const ClusterOptions& options, const RelayMap& relay_map) {
  return options.chunk_bytes != 0 ? options.chunk_bytes : default_chunk_bytes(relay_map);
}

}  // namespace

Labels equal_nodes(Rank nodes, Rank ranks_each) {
  Labels labels(std::size_t{nodes} * ranks_each);
  for (Rank rank = 0; rank < labels.size(); ++rank) {
    labels[rank] = rank / ranks_each;
  }
  return labels;
}

Gpu::Gpu(const ClusterOptions& options, const Grouping& nodes, const RelayMapBuilder& relay_maps,
         Rank rank, std::byte* arenas)
    : blocks_(options.blocks - (options.blocks > 1 ? rank % 2 : 0)),  // Ranks need not agree on it.
      largest_node_(nodes.largest()),
      queues_{.relay_map = relay_maps.build_for(rank, tables_),
              .ring_usage = &ring_usage_,
              .open_rings = open_rings_.data(),
              .masked_from = options.masks ? masked_from_.data() : nullptr,
              .chunk_bytes = chunk_bytes_for(options, queues_.relay_map)},
      queue_memory_(queue_memory_bytes(queues_.relay_map, queues_.chunk_bytes)),
      dev_comm_{} {
  queues_.queue_memory = queue_memory_.data();
  dev_comm_.arenas = arenas;
  dev_comm_.arena_stride = arena_bytes(options);
  dev_comm_.window_offset = window_offset(max_ranks);
  dev_comm_.half_window_bytes = options.half_window_bytes;
  dev_comm_.status = &status_;
  dev_comm_.masks = options.masks;
  set_timeout(300);
  dev_comm_.rank = nodes.index_in_group(rank);
  dev_comm_.ranks = nodes.members(nodes.group_of(rank)).size();
  dev_comm_.mapped_ranks = all_ranks(dev_comm_.ranks);
  dev_comm_.tile_bytes = tile_bytes;
}

std::uint64_t Gpu::rounds() const {
  return std::reduce(std::begin(ring_usage_.rounds), std::end(ring_usage_.rounds));
}

QueueParams Gpu::queues_for(Handle& handle) const {
  QueueParams queues = queues_;
  queues.state = &handle.state;
  return queues;
}

TrialOutcome Gpu::run_trial(double timeout_seconds) {
  TrialOutcome outcome{};
  launch(trial_kernel(),
         {queues_, &outcome, ~std::uint64_t{0}, static_cast<std::uint64_t>(1e9 * timeout_seconds)},
         1, copy_threads);
  return outcome;
}

void Gpu::plan(Handle& handle) {
  const RelayMap& relay_map = queues_.relay_map;
  const stretto_ep_routing_t& routing = handle.args.routing;
  const std::uint32_t local_experts = routing.num_experts / relay_map.ranks;
  handle.routes.resize(routing.num_tokens * routing.top_k);
  handle.intranode_routes.resize(handle.routes.size());
  handle.gaps.resize(local_experts);
  handle.offsets.resize(relay_map.send_queues() * (routing.num_tokens + 1));
  handle.max_pairs.resize(std::size_t{relay_map.send_queues()} * round_lengths, ~0U);
  RouteTable& table = handle.table;
  table.routes = handle.routes.data();
  table.gaps = handle.gaps.data();
  table.rows = &handle.rows;
  table.plan_id = &handle.plan_id;
  table.top_k = routing.top_k;
  table.experts_per_rank = Divisor(local_experts);
  table.by_rank = handle.args.layout == STRETTO_EP_LAYOUT_BY_RANK;

  const CounterLayout index{routing.num_experts, relay_map.ranks};
  const std::uint32_t warps =
      sorting_warps(index, table.by_rank, /*spans_nodes=*/true, shared_bytes);
  InternodePlanParams params{{.dev_comm = dev_comm_,
                              .handshake = {.args = {handle.args.capacity}},
                              .table = table,
                              .routing = {routing, relay_map.ranks, blocks_ * warps},
                              .plan = handle.args,
                              .report = &handle.report,
                              .sorting_warps = warps},
                             queues_for(handle),
                             handle.max_pairs.data()};
  const NodeLayoutParams before{
      .relay_map = relay_map,
      .routing = routing,
      .experts_per_rank = table.experts_per_rank,
      .tokens_per_node = std::exchange(params.plan.plan.send_counts.tokens_per_node, nullptr),
      .offsets = handle.offsets.data(),
      .max_pairs = handle.max_pairs.data()};
  launch(node_layout_kernel(), before, blocks_, before.threads());
  launch(internode_plan_kernel(table.by_rank), params, blocks_, plan_threads);
  launch(node_layout_kernel(), before.after_plan(table.routes, handle.intranode_routes.data()),
         blocks_, before.threads());
}

template <class Params>
void Gpu::exchange(Kernel<InternodeParams<Params>> kernel, Handle& handle, Params params,
                   const ChunkFormat& format, std::uint32_t rows_in_window, Phase phase) {
  params.exchange.dev_comm = dev_comm_;
  params.exchange.table = handle.table;
  const InternodeExchangeParams internode{
      .queues = queues_for(handle),
      .routes = handle.routes.data(),
      .offsets = handle.offsets.data(),
      .format = format,
      .limits = round_limits(format, rows_in_window, queues_.chunk_bytes,
                             dev_comm_.half_window_bytes, queues_.relay_map),
      .tokens = static_cast<std::uint32_t>(handle.args.routing.num_tokens),
      .payload_bytes = format.row_stride,
      .recv_phase = phase == Phase::receive};
  launch(kernel, {params, internode}, blocks_, copy_threads);
}

void Gpu::dispatch(Handle& handle, DispatchParams params, Phase phase) {
  const auto row_bytes = static_cast<std::uint32_t>(params.format.bytes);
  params.exchange.split = RowSplit::of(1, row_bytes, 1, line_bytes, line_bytes, tile_bytes);
  exchange(internode_dispatch_kernel(), handle, params,
           {handle.table.top_k, params.format.scale_items, row_bytes}, 1, phase);
}

void Gpu::combine(Handle& handle, CombineParams params, Phase phase) {
  const std::uint32_t top_k = handle.table.top_k;
  exchange(internode_combine_kernel(), handle, params,
           {top_k, params.returns_weights ? top_k : 0, params.row_bytes},
           std::min(top_k, largest_node_), phase);
}

Cluster::Cluster(const ClusterOptions& options) : nodes_(options.nodes) {
  for (Rank node = 0; node < nodes_.count(); ++node) {
    arenas_.emplace_back(nodes_.members(node).size() * arena_bytes(options));
  }
  const RelayMapBuilder relay_maps(nodes_, options.nodes.size());
  std::vector<Bytes> regions(options.nodes.size());
  for (Rank rank = 0; rank < regions.size(); ++rank) {
    regions[rank] =
        gpus_.emplace_back(options, nodes_, relay_maps, rank, arenas_[nodes_.group_of(rank)].data())
            .queue_memory();
  }
  network_.emplace(regions, signals_per_peer, options.fault);
  for (Gpu& gpu : gpus_) {
    gpu.connect(*network_);
  }
}

void Cluster::on_ranks(const std::function<void(Gpu&)>& body) {
  std::deque<std::jthread> streams;
  for (Gpu& gpu : gpus_) {
    streams.emplace_back([&] {
      body(gpu);
      EXPECT_EQ(gpu.status().failure, 0U) << "on rank " << gpu.rank();
    });
  }
}

}  // namespace stretto::test::simulation
