// What both GPU transports ask about a call and its buffers.
#pragma once

#include <string_view>

#include "component/call.h"

namespace stretto::gpu {

// Whether the call is a send or a receive, which UCC expresses as a bcast in an active set of two.
inline bool is_send_recv(const Call& call) {
  return call.domain != 0 && !matches_by_init(call.domain) && call.op == Op::bcast &&
         call.group.size == 2;
}

inline Rank other_of_pair(const Group& pair) { return pair.team_rank(1 - pair.rank); }

// A buffer from which to tell the call's GPU. It is null on a rank with nothing to move.
const void* sample_of_collective(const Call& call);

// Rejects memory that a kernel on `device` would fault on.
void require_accessible(int device, const void* pointer, std::string_view name);

}  // namespace stretto::gpu
