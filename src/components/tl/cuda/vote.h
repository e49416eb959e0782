#pragma once

#include "components/tl/cuda/binding.h"

namespace stretto::gpu {

// Blocks until every rank has called it, and tells all of them whether all could map each other's
// workspace. A rank that could not make a binding passes null.
bool vote_on_binding(Team& team, Binding* binding);

// The same for the signboard, once the binding has its vote.
bool vote_on_signboard(Team& team, Binding& binding);

// The same for two ranks. It blocks only until the peer has made any GPU call in this team.
bool connect_pair(Team& team, Binding& binding, Rank peer);

// Waits briefly for the peers to map a long buffer, if ranks share a GPU. They may spend a time
// slice there on every round of staging.
void await_mapping(Team& team, Binding& binding, ConstBytes buffer);

// Gives all ranks of a bound team their whole windows. It blocks the first time, until each peer's
// progress has answered.
void connect_windows(Team& team, Binding& binding);

}  // namespace stretto::gpu
