// The tasks of this layer. Each is in a file of its name.
#pragma once

#include "staging/chunks.h"
#include "staging/kind_round.h"

namespace stretto {

// It also serves a host call of several chunks, whose peers may have GPU buffers.
std::unique_ptr<Task> make_staged_task(Team& team, Call& call, const Chunks& chunks);
std::unique_ptr<Task> make_device_copy_task(Team& team, Call& call);
std::unique_ptr<Task> make_undecided_task(Team& team, Call& call, KindRounds& rounds,
                                          std::shared_ptr<KindRound> round);

}  // namespace stretto
