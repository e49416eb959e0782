// Looks into requests that wait for long: whom they wait for, and whether those made the same call.
#pragma once

#include "core/faults/peer_watch.h"
#include "core/team.h"

namespace stretto {

class StallWatch : Pinned {
 public:
  StallWatch(Context& context, PeerWatch& peers);

  // Returns whether some request has stalled.
  bool patrol();

  // Each of these fails the team if it shows that ranks differ in a call.
  static void compare(Team& team, const Notice& stall);
  void compare_unasked(std::uint64_t sender_id, const Envelope& envelope) const;

 private:
  void ask_around(const Task& task);

  Context& context_;
  PeerWatch& peers_;
  double warning_seconds_;
  double last_attended_at_ = 0;
};

}  // namespace stretto
