// Each argument of a batch's calls, beside what its array should hold.
#include <fmt/format.h>

#include <algorithm>

#include "perf/ep/batch.h"

namespace stretto::perf::ep {
namespace {

using Index = std::uint64_t;

// A cell of a received row: `value()` if the row holds a token, and `in_padding` if it pads.
template <class T, class Value>
std::optional<T> cell_of(const Row& row, T in_padding, Value value) {
  if (row.kind == Row::Kind::untouched) {
    return std::nullopt;
  }
  return row.kind == Row::Kind::padding ? in_padding : static_cast<T>(value());
}

Slot slot_at(Rank src_rank, Index token, Index number) {
  return {src_rank, static_cast<std::uint32_t>(token), static_cast<std::uint32_t>(number)};
}

// The slot behind a column of an array that has K columns in BY_RANK, and one otherwise.
Slot slot_at(const Row& row, Index column) {
  return slot_at(row.slot.src_rank, row.slot.token, row.slot.number + column);
}

}  // namespace

template <class Pointee, class Cell>
void Batch::add_indices(Pointee*& address, std::string_view name, CallSet written_by, Index rows,
                        Cell cell) {
  if (workload_.index_type == UCC_DT_INT64) {
    arena_.add_cells<std::int64_t>(address, name, written_by, rows, workload_.top_k, cell);
  } else {
    arena_.add_cells<std::int32_t>(address, name, written_by, rows, workload_.top_k, cell);
  }
}

template <class Cell>
void Batch::add_scales(stretto_ep_scales_t& scales, std::string_view name, CallSet written_by,
                       ScaleOrder order, Index rows, std::uint32_t items, Cell cell) {
  if (items == 0 || rows == 0) {
    return;
  }
  const auto guarded = [=](Index row, Index item) -> std::optional<std::uint32_t> {
    if (row >= rows || item >= items) {
      return std::nullopt;
    }
    return cell(row, item);
  };
  if (order == ScaleOrder::columns) {
    scales = {.row_stride = 1, .column_stride = round_up(rows, 4)};
    arena_.add_cells<std::uint32_t>(scales.data, name, written_by, items, scales.column_stride,
                                    [=](Index item, Index row) { return guarded(row, item); });
    return;
  }
  if (order == ScaleOrder::padded_rows) {
    scales = {.row_stride = items + 3, .column_stride = 1};
  }
  arena_.add_cells<std::uint32_t>(scales.data, name, written_by, rows,
                                  std::max<Index>(items, scales.row_stride), guarded);
}

void Batch::lay_out_plan() {
  plan_args = {.struct_size = sizeof plan_args,
               .mem_type = memory_.type,
               .sm_budget = workload_.sm_budget,
               .stream = memory_.stream,
               .routing = {.index_type = workload_.index_type,
                           .num_tokens = tokens(),
                           .top_k = workload_.top_k,
                           .num_experts = workload_.experts()},
               .layout = workload_.layout,
               .expert_alignment = workload_.alignment,
               .max_tokens = workload_.max_tokens,
               .capacity = capacities_[rank_]};
  plan_args.drop_overflow = workload_.drops_overflow ? 1 : 0;
  plan_args.deferred = workload_.defers_plan ? 1 : 0;
  add_indices(plan_args.routing.topk_idx, "topk_idx", input, tokens(),
              [this](Index token, Index slot) {
                const std::int64_t index = inputs().index(slot_at(rank_, token, slot));
                return round_.routing == round_.payload ? std::optional(index) : std::nullopt;
              });
  if (workload_.extras == Extras::all) {
    lay_out_send_counts();
  }
  if (workload_.extras != Extras::none) {
    lay_out_receive_counts();
  }
}

void Batch::lay_out_send_counts() {
  stretto_ep_send_counts_t& counts = plan_args.send_counts;
  const Rank ranks = workload_.ranks();
  arena_.add_cells<std::int32_t>(
      counts.tokens_per_rank, "tokens_per_rank", counted, 1, ranks,
      [this](Index, Rank to) { return reference_->tokens_for_rank(to); });
  const auto& nodes = workload_.nodes;
  arena_.add_cells<std::int32_t>(
      counts.tokens_per_node, "tokens_per_node", counted, 1,
      nodes.empty() ? 0 : *std::max_element(nodes.begin(), nodes.end()) + 1,
      [this](Index, Rank node) { return reference_->tokens_for_node(node); });
  arena_.add(counts.tokens_per_expert,
             {"tokens_per_expert", counted, 1, workload_.experts(), sizeof(std::int32_t),
              [this](Index, std::byte* out) {
                const std::vector<std::int32_t> slots = reference_->slots_per_expert();
                std::memcpy(out, slots.data(), slots.size() * sizeof slots[0]);
              }});
  arena_.add_cells<std::uint8_t>(
      counts.token_in_rank, "token_in_rank", counted, tokens(), ranks,
      [this](Index token, Rank to) { return reference_->goes_to(token, to); });
}

void Batch::lay_out_receive_counts() {
  const std::uint32_t experts = workload_.local_experts;
  arena_.add_cells<std::int32_t>(
      plan_args.rows_per_expert, "rows_per_expert", planned, 1, experts,
      [this](Index, Index local) { return reference_->expected_recv().rows_per_expert[local]; });
  arena_.add_cells<std::int64_t>(
      plan_args.expert_offsets, "expert_offsets", planned, 1, workload_.by_rank() ? 0 : experts + 1,
      [this](Index, Index local) { return reference_->expected_recv().expert_offsets[local]; });
  if (workload_.extras != Extras::all) {
    return;
  }
  arena_.add_cells<std::int32_t>(plan_args.tokens_per_source, "tokens_per_source", planned, 1,
                                 workload_.ranks(), [this](Index, Index src_rank) {
                                   return reference_->expected_recv().tokens_per_source[src_rank];
                                 });
  arena_.add_cells<std::int64_t>(
      plan_args.expert_load, "expert_load", input, 1, experts, [this](Index, Index local) {
        return inputs().earlier_load(local) +
               std::int64_t{plans_} * reference_->expected_recv().rows_per_expert[local];
      });
}

void Batch::lay_out_dispatch() {
  stretto_ep_dispatch_args_t& args = dispatch_args;
  args = {.struct_size = sizeof args,
          .stream = memory_.stream,
          .cast = workload_.cast,
          .datatype = workload_.datatype,
          .hidden = workload_.hidden,
          .scales_per_row = workload_.scales_per_row,
          .with_weights = workload_.with_weights,
          .zero_unused = workload_.zeroes_unused};
  const std::size_t element_bytes = bytes_per_element(workload_.datatype);
  arena_.add(args.x,
             {"dispatch's x", input, tokens(), args.hidden, element_bytes,
              [this](Index token, std::byte* out) { inputs().write_token(rank_, token, out); }});
  add_scales(args.scales, "scales", input, workload_.scale_order, tokens(), args.scales_per_row,
             [this](Index token, Index item) { return inputs().scale(rank_, token, item); });
  arena_.add_cells<float>(
      args.topk_weights, "dispatch's topk_weights", input, args.with_weights != 0 ? tokens() : 0,
      workload_.top_k,
      [this](Index token, Index slot) { return inputs().weight(slot_at(rank_, token, slot)); });

  const auto write_received = [this](Index row, std::byte* out) {
    if (received(row).kind == Row::Kind::token) {
      reference_->write_received(received(row).slot, out);
    } else if (received(row).kind == Row::Kind::padding) {
      std::memset(out, 0, workload_.received_bytes());
    }
  };
  arena_.add(args.recv_x,
             {"recv_x", dispatched, rows_, args.hidden, workload_.casts() ? 1 : element_bytes,
              write_received, [this](Index row) { return explain_received(row); }});
  add_scales(args.recv_scales, "recv_scales", dispatched, workload_.recv_scale_order, rows_,
             workload_.received_scales(), [this](Index row, Index item) {
               return cell_of(received(row), 0U,
                              [&] { return reference_->received_scale(received(row).slot, item); });
             });
  lay_out_received_slots();
}

void Batch::lay_out_received_slots() {
  stretto_ep_dispatch_args_t& args = dispatch_args;
  arena_.add_cells<float>(
      args.recv_topk_weights, "recv_topk_weights", dispatched, args.with_weights != 0 ? rows_ : 0,
      workload_.by_rank() ? workload_.top_k : 1, [this](Index row, Index column) {
        const Slot slot = slot_at(received(row), column);
        return cell_of(received(row), 0.0F,
                       [&] { return inputs().owner(slot) == rank_ ? inputs().weight(slot) : 0; });
      });
  if (workload_.extras != Extras::none && workload_.by_rank()) {
    add_indices(
        args.recv_topk_idx, "recv_topk_idx", dispatched, rows_, [this](Index row, Index column) {
          const Slot slot = slot_at(received(row), column);
          const bool here = received(row).kind == Row::Kind::token && inputs().owner(slot) == rank_;
          return here ? inputs().index(slot) % workload_.local_experts : -1;
        });
  }
  if (workload_.extras == Extras::all) {
    arena_.add_cells<std::int32_t>(
        args.recv_source, "recv_source", dispatched, rows_, 2, [this](Index row, Index column) {
          const Slot& slot = received(row).slot;
          return cell_of(received(row), -1,
                         [&] { return column == 0 ? slot.src_rank : slot.token; });
        });
  }
}

void Batch::lay_out_combine() {
  stretto_ep_combine_args_t& args = combine_args;
  args = {.struct_size = sizeof args,
          .stream = memory_.stream,
          .weighted = workload_.weighted,
          .datatype = workload_.combine_type,
          .hidden = workload_.hidden,
          .return_weights = workload_.return_weights};
  const std::size_t element_bytes = bytes_per_element(args.datatype);
  // Rows without a token stay poisoned, since combine must not read them.
  arena_.add(args.x, {"combine's x", input, rows_, args.hidden, element_bytes,
                      [this](Index row, std::byte* out) {
                        if (received(row).kind == Row::Kind::token) {
                          inputs().write_expert_row(rank_, received(row).slot, out);
                        }
                      }});
  arena_.add_cells<float>(
      args.topk_weights, "combine's topk_weights", input, args.weighted != 0 ? tokens() : 0,
      workload_.top_k,
      [this](Index token, Index slot) { return inputs().weight(slot_at(rank_, token, slot)); });
  add_indices(args.topk_idx, "combine's topk_idx", input, workload_.changes_slots ? tokens() : 0,
              [this](Index token, Index slot) {
                return inputs().changed_index(slot_at(rank_, token, slot));
              });
  for (unsigned which = 0; which < 2; ++which) {
    arena_.add(args.bias[which],
               {"bias", input, (workload_.biases >> which & 1) * tokens(), args.hidden,
                element_bytes, [this, which](Index token, std::byte* out) {
                  inputs().write_bias(which, rank_, token, out);
                }});
  }
  arena_.add(args.out,
             {"out", combined, tokens(), args.hidden, element_bytes,
              [this](Index token, std::byte* out) { reference_->write_combined(token, out); },
              [this](Index token) { return explain_token(token); }});
  if (!workload_.return_weights) {
    return;
  }
  arena_.add_cells<float>(args.row_weights, "row_weights", input, rows_,
                          workload_.by_rank() ? workload_.top_k : 1,
                          [this](Index row, Index column) -> std::optional<float> {
                            if (received(row).kind != Row::Kind::token) {
                              return std::nullopt;
                            }
                            return inputs().row_weight(rank_, slot_at(received(row), column));
                          });
  arena_.add_cells<float>(
      args.out_weights, "out_weights", combined, tokens(), workload_.top_k,
      [this](Index token, Index slot) { return reference_->returned_weight(token, slot); });
}

std::string Batch::explain_received(Index row) const {
  const auto& [kind, slot] = received(row);
  if (kind == Row::Kind::token) {
    return fmt::format("token {} of rank {}, slot {}", slot.token, slot.src_rank, slot.number);
  }
  return kind == Row::Kind::padding ? "padding" : "a spare row";
}

std::string Batch::explain_token(Index token) const {
  std::string text = "its experts are";
  for (Index slot = 0; slot < workload_.top_k; ++slot) {
    text += fmt::format(" {}", inputs().index(slot_at(rank_, token, slot)));
  }
  return text;
}

}  // namespace stretto::perf::ep
