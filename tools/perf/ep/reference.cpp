#include "perf/ep/reference.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <utility>

#include "perf/reference/formats.h"

namespace stretto::perf::ep {
namespace {

using Group = std::vector<Row>;

void pad(Group& group, std::uint32_t alignment) {
  while (alignment != 0 && group.size() % alignment != 0) {
    group.push_back({Row::Kind::padding});
  }
}

// Makes `rows` exactly that long, and returns how many it lost.
std::uint64_t fit(Group& rows, std::uint64_t length) {
  const std::uint64_t lost = rows.size() - std::min<std::uint64_t>(rows.size(), length);
  rows.resize(length);
  return lost;
}

void add(std::span<float> total, std::span<const float> term) {
  for (std::size_t i = 0; i < total.size(); ++i) {
    total[i] += term[i];
  }
}

// The capacity that holds all of a rank's rows, whatever the routing.
std::uint64_t worst_case(const Workload& workload) {
  std::uint64_t tokens = 0;
  for (const std::uint64_t count : workload.tokens) {
    tokens += count;
  }
  if (workload.layout == STRETTO_EP_LAYOUT_BY_EXPERT) {
    return tokens * workload.top_k + std::uint64_t{workload.local_experts} * workload.alignment;
  }
  return workload.by_rank() ? tokens : tokens * workload.top_k;
}

Rank summing_node_of(const Workload& workload, Rank rank) {
  return workload.ranks_act_as_nodes ? rank : workload.node_of(rank);
}

}  // namespace

ExpectedRecv::ExpectedRecv(const Inputs& inputs, Rank owner, std::uint64_t capacity) {
  const Workload& workload = inputs.workload();
  std::vector<Group> groups(workload.local_experts);
  for (Rank src_rank = 0; src_rank < workload.ranks(); ++src_rank) {
    std::int32_t& tokens = tokens_per_source.emplace_back(0);
    for (std::uint32_t token = 0; inputs.plans(src_rank) && token < workload.tokens[src_rank];
         ++token) {
      bool comes = false;
      for (Slot slot{src_rank, token, 0}; slot.number < workload.top_k; ++slot.number) {
        if (inputs.owner(slot) == owner) {
          groups[inputs.index(slot) % workload.local_experts].push_back({Row::Kind::token, slot});
          comes = true;
        }
      }
      tokens += comes ? 1 : 0;
      if (comes && workload.by_rank()) {
        rows.push_back({Row::Kind::token, {src_rank, token, 0}});
      }
    }
  }

  for (Group& group : groups) {
    rows_per_expert.push_back(static_cast<std::int32_t>(group.size()));
    if (workload.by_rank()) {
      continue;
    }
    const std::uint64_t tokens = group.size();
    pad(group, workload.alignment);
    if (workload.layout == STRETTO_EP_LAYOUT_SLABS) {
      fit(group, capacity / workload.local_experts);
      dropped_rows += tokens - std::min<std::uint64_t>(tokens, group.size());
    }
    expert_offsets.push_back(std::ssize(rows));
    rows.insert(rows.end(), group.begin(), group.end());
  }
  expert_offsets.push_back(std::ssize(rows));
  num_rows = rows.size();
  dropped_rows += capacity == 0 ? 0 : fit(rows, capacity);
  for (Row& row : rows) {
    if (row.kind == Row::Kind::untouched && workload.zeroes_unused) {
      row.kind = Row::Kind::padding;
    } else if (row.kind == Row::Kind::token && !inputs.serves(row.slot.src_rank)) {
      row.kind = Row::Kind::untouched;
    }
  }
}

std::vector<std::uint64_t> choose_capacities(const Workload& workload) {
  std::vector<std::uint64_t> capacities(workload.ranks());
  if (workload.capacity_factor == exact) {
    return capacities;
  }
  const Inputs inputs(workload, {});
  const bool slabs = workload.layout == STRETTO_EP_LAYOUT_SLABS;
  for (Rank rank = 0; rank < workload.ranks(); ++rank) {
    const ExpectedRecv expected_recv(inputs, rank, 0);
    const std::uint64_t needed = slabs ? *std::max_element(expected_recv.rows_per_expert.begin(),
                                                           expected_recv.rows_per_expert.end())
                                       : expected_recv.num_rows;
    const std::uint64_t rows = workload.capacity_factor == any_routing
                                   ? worst_case(workload)
                                   : static_cast<std::uint64_t>(std::ceil(
                                         workload.capacity_factor * static_cast<double>(needed)));
    capacities[rank] = std::max<std::uint64_t>(rows, 1) * (slabs ? workload.local_experts : 1);
  }
  return capacities;
}

Reference::Reference(const Workload& workload, std::span<const std::uint64_t> capacities, Rank rank,
                     Round round)
    : workload_(workload),
      rank_(rank),
      inputs_(workload, round),
      expected_recv_(inputs_, rank, capacities[rank]),
      has_row_(workload.tokens[rank] * workload.top_k),
      floats_(4 * workload.hidden),
      elements_(workload.hidden * sizeof(float)) {
  for (Rank owner = 0; owner < workload.ranks(); ++owner) {
    if (!inputs_.serves(owner)) {
      continue;
    }
    const ExpectedRecv theirs(inputs_, owner, capacities[owner]);
    drops_anywhere_ |= theirs.dropped_rows != 0;
    for (const auto& [kind, first] : theirs.rows) {
      if (kind != Row::Kind::token || first.src_rank != rank) {
        continue;
      }
      const std::uint32_t end = workload.by_rank() ? workload.top_k : first.number + 1;
      for (Slot slot = first; slot.number < end; ++slot.number) {
        if (inputs_.owner(slot) == owner) {
          has_row_[slot.token * workload.top_k + slot.number] = true;
        }
      }
    }
  }
}

ucc_status_t Reference::plan_status() const {
  if (workload_.bad_index) {
    return UCC_ERR_INVALID_PARAM;
  }
  return drops_anywhere_ && !workload_.drops_overflow ? UCC_ERR_NO_RESOURCE : UCC_OK;
}

bool Reference::goes_to(std::uint32_t token, Rank owner) const {
  for (Slot slot{rank_, token, 0}; slot.number < workload_.top_k; ++slot.number) {
    if (inputs_.owner(slot) == owner) {
      return true;
    }
  }
  return false;
}

std::int32_t Reference::tokens_for_rank(Rank owner) const {
  std::int32_t tokens = 0;
  for (std::uint32_t token = 0; token < workload_.tokens[rank_]; ++token) {
    tokens += goes_to(token, owner) ? 1 : 0;
  }
  return tokens;
}

std::int32_t Reference::tokens_for_node(Rank node) const {
  std::int32_t tokens = 0;
  for (std::uint32_t token = 0; token < workload_.tokens[rank_]; ++token) {
    bool goes = false;
    for (Rank owner = 0; owner < workload_.ranks() && !goes; ++owner) {
      goes = workload_.node_of(owner) == node && goes_to(token, owner);
    }
    tokens += goes ? 1 : 0;
  }
  return tokens;
}

std::vector<std::int32_t> Reference::slots_per_expert() const {
  std::vector<std::int32_t> slots(workload_.experts());
  for (std::uint32_t token = 0; token < workload_.tokens[rank_]; ++token) {
    for (Slot slot{rank_, token, 0}; slot.number < workload_.top_k; ++slot.number) {
      if (inputs_.owner(slot)) {
        ++slots[inputs_.index(slot)];
      }
    }
  }
  return slots;
}

float Reference::cast_group(Slot slot, std::size_t group, std::byte* out) const {
  std::array<std::byte, 2 * Inputs::group_channels> source;
  std::array<float, Inputs::group_channels> storage;
  const std::span values(
      storage.data(), inputs_.write_token_group(slot.src_rank, slot.token, group, source.data()));
  decode(UCC_DT_BFLOAT16, source.data(), values);
  float amax = 1e-4F;
  for (const float value : values) {
    amax = std::max(amax, std::fabs(value));
  }

  float scale = amax / 448;
  const bool plain = workload_.cast == STRETTO_EP_CAST_FP8;
  if (!plain) {
    const float below = std::ldexp(1.0F, std::ilogb(scale));
    scale = below == scale ? below : 2 * below;
  }
  if (out != nullptr) {
    for (float& value : values) {
      value = plain ? value * (448 / amax) : value / scale;
    }
    encode_e4m3(values, out);
  }
  return scale;
}

void Reference::write_received(Slot slot, std::byte* row) const {
  if (!workload_.casts()) {
    inputs_.write_token(slot.src_rank, slot.token, row);
    return;
  }
  for (std::size_t at = 0; at < workload_.hidden; at += Inputs::group_channels) {
    cast_group(slot, at / Inputs::group_channels, row + at);
  }
}

std::uint32_t Reference::received_scale(Slot slot, std::size_t item) const {
  if (!workload_.casts()) {
    return inputs_.scale(slot.src_rank, slot.token, item);
  }
  if (workload_.cast != STRETTO_EP_CAST_FP8_UE8M0) {
    return std::bit_cast<std::uint32_t>(cast_group(slot, item, nullptr));
  }
  std::uint32_t exponents = 0;
  for (std::size_t place = 0; place < 4; ++place) {
    const std::size_t group = 4 * item + place;
    if (group * Inputs::group_channels < workload_.hidden) {
      const std::uint32_t biased = 127 + std::ilogb(cast_group(slot, group, nullptr));
      exponents += biased << 8 * place;
    }
  }
  return exponents;
}

bool Reference::sum_on(Rank owner, std::uint32_t token, std::span<float> sum) const {
  const std::span term = scratch_row(0);
  bool found = false;
  for (Slot slot{rank_, token, 0}; slot.number < workload_.top_k; ++slot.number) {
    if (inputs_.owner(slot) != owner || !has_row(slot) || !inputs_.combine_weight(slot)) {
      continue;
    }
    if (workload_.by_rank()) {
      inputs_.write_expert_row(owner, {rank_, token, 0}, elements_.data());
      decode(workload_.combine_type, elements_.data(), sum);
      return true;
    }
    if (!std::exchange(found, true)) {
      std::fill(sum.begin(), sum.end(), 0.0F);
    }
    inputs_.write_expert_row(owner, slot, elements_.data());
    decode(workload_.combine_type, elements_.data(), term);
    const float weight = inputs_.combine_weight(slot).value_or(0);
    const bool weighted = workload_.weighted;
    for (std::size_t i = 0; i < sum.size(); ++i) {
      sum[i] = weighted ? std::fma(weight, term[i], sum[i]) : sum[i] + term[i];
    }
  }
  if (found) {
    round_to_type(sum);
  }
  return found;
}

bool Reference::add_ranks(std::optional<Rank> node, std::uint32_t token,
                          std::span<float> total) const {
  const std::span term = scratch_row(1);
  bool found = false;
  for (Rank owner = 0; owner < workload_.ranks(); ++owner) {
    if ((!node || summing_node_of(workload_, owner) == node) && sum_on(owner, token, term)) {
      add(total, term);
      found = true;
    }
  }
  return found;
}

void Reference::add_other_nodes(std::uint32_t token, std::span<float> total) const {
  const std::span sum = scratch_row(3);
  round_to_type(total);
  for (Rank node = 0;
       node < (workload_.ranks_act_as_nodes ? workload_.ranks() : workload_.node_count()); ++node) {
    std::fill(sum.begin(), sum.end(), 0.0F);
    if (node != summing_node_of(workload_, rank_) && add_ranks(node, token, sum)) {
      round_to_type(sum);
      add(total, sum);
    }
  }
}

void Reference::round_to_type(std::span<float> values) const {
  encode(workload_.combine_type, values, elements_.data());
  decode(workload_.combine_type, elements_.data(), values);
}

void Reference::write_combined(std::uint32_t token, std::byte* row) const {
  const std::span term = scratch_row(1);
  const std::span total = scratch_row(2);
  std::fill(total.begin(), total.end(), 0.0F);
  for (unsigned which = 0; which < 2; ++which) {
    if ((workload_.biases >> which & 1) != 0) {
      inputs_.write_bias(which, rank_, token, elements_.data());
      decode(workload_.combine_type, elements_.data(), term);
      add(total, term);
    }
  }
  if (workload_.sums_by_node) {
    add_ranks(summing_node_of(workload_, rank_), token, total);
    add_other_nodes(token, total);
  } else {
    add_ranks(std::nullopt, token, total);
  }
  encode(workload_.combine_type, total, row);
}

float Reference::returned_weight(std::uint32_t token, std::uint32_t number) const {
  const Slot slot{rank_, token, number};
  return has_row(slot) ? inputs_.row_weight(*inputs_.owner(slot), slot) : 0;
}

}  // namespace stretto::perf::ep
