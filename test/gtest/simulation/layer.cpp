#include "simulation/layer.h"

#include <gtest/gtest.h>

#include <cmath>
#include <set>

namespace stretto::test::simulation {
namespace {

// Their sums round, so the order of addition shows.
std::vector<float> random_floats(std::size_t count, Random& random) {
  std::vector<float> values(count);
  std::ranges::generate(values, [&] { return static_cast<float>(random.below(1 << 20)) / 3; });
  return values;
}

}  // namespace

Layer::Layer(const Cluster& cluster, const LayerOptions& options)
    : nodes_(cluster.nodes()), options_(options), ranks_(cluster.size()) {
  Random random(options.seed);
  for (Rank rank = 0; rank < ranks_.size(); ++rank) {
    RankData& data = ranks_[rank];
    data.tokens = rank == 1 ? options.max_tokens : rank == 2 ? 0 : random.below(options.max_tokens);
    const Rank owners = rank == 1 && options.favours_rank_0 ? 1 : cluster.size();
    data.topk_idx.resize(std::size_t{data.tokens} * options.top_k);
    for (std::int32_t& expert : data.topk_idx) {
      expert = random.one_in(10) ? -1 : random.below(std::uint64_t{owners} * options.local_experts);
    }
    data.row_of_slot.resize(data.topk_idx.size(), no_row);
  }
  assign_rows();
  for (RankData& data : ranks_) {
    allocate(data, random);
  }
}

void Layer::assign_rows() {
  const std::uint32_t top_k = options_.top_k;
  std::map<std::int32_t, std::vector<Slot>> groups;  // By rank or by expert.
  for (Rank source = 0; source < ranks_.size(); ++source) {
    for (std::uint32_t index = 0; index < ranks_[source].topk_idx.size(); ++index) {
      if (const std::int32_t expert = ranks_[source].topk_idx[index];
          expert != -1 && !options_.absent.contains(source)) {
        groups[options_.by_rank ? expert - expert % options_.local_experts : expert].push_back(
            {source, index});
      }
    }
  }
  for (const auto& [expert, slots] : groups) {
    RankData& owner = ranks_[owner_of(expert)];
    for (std::size_t i = 0; i < slots.size(); ++i) {
      const Slot slot = slots[i];
      const bool shares_row = options_.by_rank && i != 0 && slots[i - 1].source == slot.source &&
                              slots[i - 1].index / top_k == slot.index / top_k;
      owner.rows += shares_row ? 0 : 1;
      if (options_.capacity == 0 || owner.rows <= options_.capacity) {
        ranks_[slot.source].row_of_slot[slot.index] = static_cast<std::int64_t>(owner.rows - 1);
        owner.slot_of_row.resize(owner.rows, slot);
      }
    }
  }
}

void Layer::allocate(RankData& data, Random& random) const {
  const std::size_t rows = data.slot_of_row.size();
  const std::size_t hidden = options_.hidden;
  data.weights = random_floats(data.topk_idx.size(), random);
  data.x = random_floats(data.tokens * hidden, random);
  data.scales = random_floats(data.tokens, random);
  data.expert_out = random_floats(rows * hidden, random);
  data.row_weights = random_floats(rows * options_.top_k, random);
  data.tokens_per_source.resize(ranks_.size());
  data.tokens_per_node.resize(nodes_.count());
  data.recv_source.resize(2 * rows, -1);
  data.recv_x.resize(rows * hidden, untouched);
  data.recv_scales.resize(rows, untouched);
  data.out = data.x;  // It stands for the sum within the node.
  data.out_weights.resize(data.topk_idx.size(), untouched);

  stretto_ep_plan_args_t& args = data.handle.args;
  args.routing = {data.topk_idx.data(), UCC_DT_INT32, data.tokens, options_.top_k,
                  static_cast<std::uint32_t>(ranks_.size() * options_.local_experts)};
  args.layout = options_.by_rank ? STRETTO_EP_LAYOUT_BY_RANK : STRETTO_EP_LAYOUT_BY_EXPERT;
  args.expert_alignment = 1;
  args.capacity = options_.capacity;
  args.drop_overflow = 1;
  args.tokens_per_source = data.tokens_per_source.data();
  args.send_counts.tokens_per_node = data.tokens_per_node.data();
}

void Layer::dispatch(Gpu& gpu, Phase phase) {
  RankData& data = ranks_[gpu.rank()];
  const std::uint64_t row_bytes = options_.hidden * sizeof(float);
  gpu::DispatchParams params{};
  params.x = reinterpret_cast<const std::byte*>(data.x.data());
  params.scales = {.data = data.scales.data(), .row_stride = 1, .column_stride = 1};
  params.format = {.source_bytes = row_bytes, .bytes = row_bytes, .scale_items = 1};
  params.handshake.args = {.rows = reinterpret_cast<std::byte*>(data.recv_x.data()),
                           .scales = reinterpret_cast<ep::ScaleItem*>(data.recv_scales.data()),
                           .sources = data.recv_source.data(),
                           .scale_row_stride = 1};
  gpu.dispatch(data.handle, params, phase);
}

void Layer::combine(Gpu& gpu, Phase phase) {
  RankData& data = ranks_[gpu.rank()];
  gpu::CombineParams params{};
  params.exchange.topk_weights = options_.by_rank ? nullptr : data.weights.data();
  params.handshake.args = {.rows = reinterpret_cast<const std::byte*>(data.expert_out.data()),
                           .weights = data.row_weights.data()};
  params.out = reinterpret_cast<std::byte*>(data.out.data());
  params.out_weights = data.out_weights.data();
  params.row_bytes = options_.hidden * sizeof(float);
  params.element = gpu::Element::float32;
  params.returns_weights = true;
  gpu.combine(data.handle, params, phase);
}

void Layer::expect_plan() const {
  for (Rank rank = 0; rank < ranks_.size(); ++rank) {
    if (!is_checked(rank)) {
      continue;
    }
    SCOPED_TRACE(testing::Message() << "rank " << rank);
    const RankData& data = ranks_[rank];
    ASSERT_EQ(data.handle.report.rows, data.rows);
    std::vector<std::set<std::uint32_t>> to_rank(ranks_.size());
    std::vector<std::set<std::uint32_t>> to_node(nodes_.count());
    for (std::uint32_t index = 0; index < data.topk_idx.size(); ++index) {
      const std::int32_t expert = data.topk_idx[index];
      const gpu::Route route = data.handle.routes[index];
      std::int32_t local_expert = -1;
      ASSERT_EQ(route.expert != -1 ? route.row : no_row, data.row_of_slot[index]);
      if (expert != -1) {
        to_rank[owner_of(expert)].insert(index / options_.top_k);
        to_node[nodes_.group_of(owner_of(expert))].insert(index / options_.top_k);
      }
      if (route.expert != -1 && !is_remote(rank, owner_of(expert))) {
        local_expert = nodes_.index_in_group(owner_of(expert)) * options_.local_experts +
                       expert % options_.local_experts;
      }
      ASSERT_EQ(data.handle.intranode_routes[index].expert, local_expert);
    }
    for (Rank owner = 0; owner < ranks_.size(); ++owner) {
      ASSERT_TRUE(!is_checked(owner) ||
                  ranks_[owner].tokens_per_source[rank] == std::ssize(to_rank[owner]));
      ASSERT_TRUE(!options_.absent.contains(owner) || data.tokens_per_source[owner] == 0);
    }
    for (Rank node = 0; node < nodes_.count(); ++node) {
      ASSERT_EQ(data.tokens_per_node[node], std::ssize(to_node[node]));
    }
  }
}

void Layer::expect_dispatch() const {
  for (Rank rank = 0; rank < ranks_.size(); ++rank) {
    if (!is_checked(rank)) {
      continue;
    }
    const RankData& data = ranks_[rank];
    std::vector<float> rows(data.recv_x.size(), untouched);
    std::vector<float> scales(data.recv_scales.size(), untouched);
    std::vector<std::int32_t> sources(data.recv_source.size(), -1);
    for (std::size_t row = 0; row < data.slot_of_row.size(); ++row) {
      const auto [source, index] = data.slot_of_row[row];
      const bool has_come = is_checked(source) || data.recv_source[2 * row] != -1;
      if (const std::uint32_t token = index / options_.top_k; is_remote(rank, source) && has_come) {
        std::ranges::copy(row_in(ranks_[source].x, token), &rows[row * options_.hidden]);
        scales[row] = ranks_[source].scales[token];
        sources[2 * row] = static_cast<std::int32_t>(source);
        sources[2 * row + 1] = static_cast<std::int32_t>(token);
      }
    }
    ASSERT_EQ(data.recv_source, sources) << "on rank " << rank;
    ASSERT_EQ(data.recv_scales, scales) << "on rank " << rank;
    ASSERT_EQ(data.recv_x, rows) << "on rank " << rank;
  }
}

Layer::RemoteSlots Layer::remote_slots(Rank rank, std::uint32_t token) const {
  const RankData& data = ranks_[rank];
  RemoteSlots slots;
  for (auto index = token * options_.top_k; index < (token + 1) * options_.top_k; ++index) {
    const Rank owner = owner_of(data.topk_idx[index]);
    if (data.row_of_slot[index] != no_row && is_remote(rank, owner) &&
        !options_.absent.contains(owner)) {
      slots[nodes_.group_of(owner)][owner].push_back(index);
    }
  }
  return slots;
}

float Layer::sum_on(Rank owner, const RankData& source, const std::vector<std::uint32_t>& slots,
                    std::uint32_t column) const {
  float sum = 0;
  for (const std::uint32_t index : slots) {
    const float value = row_in(ranks_[owner].expert_out, source.row_of_slot[index])[column];
    sum = options_.by_rank ? value : std::fma(source.weights[index], value, sum);
  }
  return sum;
}

std::vector<float> Layer::combined(Rank rank, std::uint32_t token, bool with_stopping) const {
  const RankData& data = ranks_[rank];
  std::vector<float> out(row_in(data.x, token).begin(), row_in(data.x, token).end());
  for (const auto& [node, owners] : remote_slots(rank, token)) {
    for (std::uint32_t column = 0; column < options_.hidden; ++column) {
      float on_node = 0;
      for (const auto& [owner, slots] : owners) {
        on_node += with_stopping || is_checked(owner) ? sum_on(owner, data, slots, column) : 0;
      }
      out[column] += on_node;
    }
  }
  return out;
}

void Layer::expect_combine() const {
  const std::uint32_t top_k = options_.top_k;
  for (Rank rank = 0; rank < ranks_.size(); ++rank) {
    if (!is_checked(rank)) {
      continue;
    }
    const RankData& data = ranks_[rank];
    std::vector<float> weights(data.topk_idx.size(), untouched);
    for (std::uint32_t token = 0; token < data.tokens; ++token) {
      const std::span<const float> out = row_in(data.out, token);
      ASSERT_TRUE(std::ranges::equal(out, combined(rank, token, /*with_stopping=*/true)) ||
                  std::ranges::equal(out, combined(rank, token, /*with_stopping=*/false)))
          << "token " << token << " on rank " << rank;
    }
    for (std::uint32_t index = 0; index < weights.size(); ++index) {
      const std::int64_t row = data.row_of_slot[index];
      if (const Rank owner = owner_of(data.topk_idx[index]);
          row != no_row && is_remote(rank, owner) && !options_.absent.contains(owner) &&
          (is_checked(owner) || data.out_weights[index] != untouched)) {
        weights[index] =
            ranks_[owner].row_weights[options_.by_rank ? row * top_k + index % top_k : row];
      }
    }
    ASSERT_EQ(data.out_weights, weights) << "on rank " << rank;
  }
}

std::uint64_t Layer::crossings() const {
  std::uint64_t count = 0;
  for (Rank rank = 0; rank < ranks_.size(); ++rank) {
    for (std::uint32_t token = 0; token < ranks_[rank].tokens; ++token) {
      count += remote_slots(rank, token).size();
    }
  }
  return count;
}

}  // namespace stretto::test::simulation
