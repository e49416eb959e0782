// What is known of Open MPI as a caller.
#pragma once

#include <ucc/api/ucc.h>

#include <optional>

#include "config/config.h"

namespace stretto::api {

inline bool is_open_mpi(const Config& config) { return config.prefix() == "OMPI"; }

// Open MPI 5 passes a communicator's local index as the team's id, and for one that was made from a
// group that index differs by rank. This returns an id that all its ranks share, and nothing for
// any other communicator or map.
std::optional<std::uint64_t> global_communicator_id(const ucc_ep_map_t& map);

}  // namespace stretto::api
