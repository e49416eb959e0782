// Matches the slots of a plan with a combine's own topk_idx. Kernels use this too.
#pragma once

#include "ep/routing.h"

namespace stretto::ep {

inline constexpr std::uint32_t no_slot = UINT32_MAX;

// Where a token's planned `slot` is now, or `no_slot` if it has been left out. `planned` and
// `current` give the token's expert in a slot.
template <class Planned, class Current>
STRETTO_HOST_DEVICE std::uint32_t current_slot(std::uint32_t slot, std::uint32_t top_k,
                                               Planned planned, Current current) {
  const std::int32_t expert = planned(slot);
  if (expert == no_expert || current(slot) == expert) {
    return slot;
  }
  std::uint32_t earlier = 0;  // Slots of the same expert that have changed too.
  for (std::uint32_t other = 0; other < slot; ++other) {
    earlier += planned(other) == expert && current(other) != expert ? 1 : 0;
  }
  for (std::uint32_t other = 0; other < top_k; ++other) {
    if (current(other) == expert && planned(other) != expert && earlier-- == 0) {
      return other;
    }
  }
  return no_slot;
}

}  // namespace stretto::ep
