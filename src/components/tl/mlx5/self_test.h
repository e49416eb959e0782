// The self-test that a new team runs before it trusts the NIC. Nothing else checks the transport's
// assumptions against real hardware. Each part fails on wrong data, and sets no deadline.
#pragma once

#include "components/tl/mlx5/node_coordinator.h"

namespace stretto::mlx5 {

// Transposes a block that is not square, through a strided key.
Steps test_transpose_unit(const Device& device, const Settings& settings);

// Runs an alltoall from key to key, and one for each shape of block that the team will use.
// `position` is this rank's number in `node_layout`. All ranks must run it.
Steps test_alltoalls(NodeCoordinator& node, const NodeLayout& node_layout,
                     const TransposeLimits& limits, Rank position);

}  // namespace stretto::mlx5
