#include "perf/ep/workload.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <array>

#include "memory/datatype.h"

namespace stretto::perf::ep {
namespace {

template <class Enum, class... Words>
std::string_view word_for(Enum value, Words... words) {
  return std::array{words...}.at(static_cast<std::size_t>(value));
}

std::string_view name_of(ScaleOrder order) {
  return word_for(order, "rows", "padded rows", "columns");
}

}  // namespace

std::string_view name_of(ucc_datatype_t datatype) { return Datatype(datatype).name(); }

std::size_t bytes_per_element(ucc_datatype_t datatype) { return Datatype(datatype).bytes(); }

std::size_t Workload::received_bytes() const {
  return casts() ? hidden : hidden * bytes_per_element(datatype);
}

std::uint32_t Workload::received_scales() const {
  const std::uint64_t channels_per_item = cast == STRETTO_EP_CAST_FP8_UE8M0 ? 512 : 128;
  return casts() ? (hidden - 1) / channels_per_item + 1 : scales_per_row;
}

std::string Workload::describe() const {
  std::string text = fmt::format(
      "tokens {}; hidden {}; top-{} of {} experts, {} {} routing with skew {}; "
      "{} with alignment {} and room {}; max_tokens {}; sm_budget {}; seed {}",
      fmt::join(tokens, ","), hidden, top_k, experts(), name_of(index_type),
      word_for(routing, "distinct", "ragged", "one-expert"), skew,
      word_for(layout, "BY_RANK", "BY_EXPERT", "SLABS"), alignment, capacity_factor, max_tokens,
      sm_budget, seed);
  if (dispatches) {
    text += fmt::format(
        "; dispatch {} with cast {}, {} scales from {} to {}, with_weights {}, zero_unused {}",
        name_of(datatype), word_for(cast, "NONE", "FP8", "FP8_POW2", "FP8_UE8M0"),
        received_scales(), name_of(scale_order), name_of(recv_scale_order), with_weights,
        zeroes_unused);
  }
  if (combines) {
    text += fmt::format(
        "; combine {} with weighted {}, changed slots {}, biases {:02b}, return_weights {}",
        name_of(combine_type), weighted, changes_slots, biases, return_weights);
  }
  return text;
}

}  // namespace stretto::perf::ep
