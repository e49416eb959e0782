// How ranks agree on a new communicator, or on doing without one.
#pragma once

#include "components/tl/nccl/checked_communicator.h"

namespace stretto::nccl {

inline constexpr std::string_view transport_name = "nccl";

// What NCCL takes for this process's host. Ranks on one host need a GPU each.
std::uint64_t host_id();
// A peer's, which is its address.
std::uint64_t host_id_of(const Peer& peer);

// Leaves a communicator in `result` on all members, or on none. `device` is null on a rank that
// cannot use its GPU. It throws only the errors of its messages.
Steps connect(Team& team, Members members, Device* device, const Logger& log,
              std::unique_ptr<CheckedCommunicator>& result);

}  // namespace stretto::nccl
