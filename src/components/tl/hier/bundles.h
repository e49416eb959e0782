#pragma once

#include "components/tl/hier/hier_task.h"

namespace stretto::hier {

// The longest block that is bundled. Sender and receiver each know a block's length, so they agree
// on its route without a word.
std::size_t bundle_limit(const Hierarchy& hierarchy);

// The part of an alltoall(v) that goes through the leaders: every short block between two nodes.
// Each leader sends each other one a single message.
Steps exchange_bundles(Tiers& tiers, const Call& call);

}  // namespace stretto::hier
