// Turns a collective into what this rank sends to each rank and gets from each.
#pragma once

#include "components/tl/cuda/device.h"
#include "components/tl/cuda/kernels/collective.h"
#include "core/call.h"

namespace stretto::gpu {

// In two shots, a leg is a rank's slice of the vector.
Transfers transfers_of(const Call& call, bool two_shots = false);

// Whether all that a rank sends to others is the same bytes.
bool has_one_source(Op op);

// These two are the same on every rank. The first is unlimited where no rank knows all counts.
std::uint64_t agreed_longest_block(const Call& call);
std::uint32_t with_counts(std::uint64_t signature, const Call& call);

// The least ranges that hold all that other ranks get from this one, and it from them.
ConstBytes lent_bytes(const Transfers& transfers, const Group& group);
ConstBytes awaited_bytes(const Transfers& transfers, const Group& group);

void require_reachable(const Device& device, const Transfers& transfers, Rank ranks);

}  // namespace stretto::gpu
