#pragma once

#include "components/tl/cuda/runtime/communicator.h"

namespace stretto::gpu {

// Blocks until every rank has called it, and returns whether all could map each other's workspace.
// A rank that could not create a communicator passes null.
bool vote_on_communicator(Team& team, GpuCommunicator* comm);

// The same for the stream semaphores, after the communicator's vote.
bool vote_on_semaphores(Team& team, GpuCommunicator& comm);

// The same for two ranks. It blocks only until the peer has made any GPU call in this team.
bool connect_pair(Team& team, GpuCommunicator& comm, Rank peer);

// Waits briefly for the peers to map a long buffer, if ranks share a GPU. There, each round through
// the window may cost a time slice.
void await_mapping(Team& team, GpuCommunicator& comm, ConstBytes buffer);

// Gives all ranks of a connected team their whole windows. The first call blocks until each peer
// has replied from its progress loop.
void connect_windows(Team& team, GpuCommunicator& comm);

}  // namespace stretto::gpu
