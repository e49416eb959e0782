// The set-up steps in which the ranks of a node map each other's GPU memory. The context's
// background progress delivers their messages.
#pragma once

#include "components/tl/cuda/runtime/communicator.h"

namespace stretto::gpu {

// All ranks learn whether every link has passed its trial. A rank that could not create a
// communicator passes null. An error fails the team, since ranks may then disagree.
Steps vote_on_communicator(Team& team, GpuCommunicator* comm, bool& is_connected);

// All ranks learn whether all could map the stream semaphores. Follows `vote_on_communicator`.
Steps vote_on_semaphores(Team& team, GpuCommunicator& comm, bool& all_have_them);

// Connects this rank and `peer` only. The peer need only have made some GPU call in this team.
Steps connect_pair(Team& team, GpuCommunicator& comm, Rank peer);
// Returns nullopt until `connect_pair` has completed on either of the two ranks.
std::optional<bool> is_pair_connected(const Team& team, const GpuCommunicator& comm, Rank peer);

// Gives all ranks of a connected team their whole windows, or their send buffers.
Steps connect_windows(Team& team, GpuCommunicator& comm);
Steps connect_send_buffers(Team& team, GpuCommunicator& comm);

}  // namespace stretto::gpu
