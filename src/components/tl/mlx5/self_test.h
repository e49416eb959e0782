// What a new team checks before it trusts the NIC. Nothing else tests the transport's reading of
// the hardware against the hardware. Each part fails if the data is wrong, and sets no deadline.
#pragma once

#include "components/tl/mlx5/node.h"

namespace stretto::mlx5 {

// Transposes a block that is not square, through a strided key.
Steps test_transpose_unit(const Device& device, const Settings& settings);

// Runs an alltoall from key to key, and one for each shape of block that the team will use.
// `position` is this rank's number in `geometry`. All ranks must run it.
Steps test_alltoalls(Node& node, const Geometry& geometry, const TransposeLimits& limits,
                     Rank position);

}  // namespace stretto::mlx5
