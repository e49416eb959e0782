#pragma once

#include <array>

#include "components/tl/nccl/checked_communicator.h"

namespace stretto::nccl {

// The two communicators that carry a rank's messages to one peer and from it. NCCL runs a
// communicator's calls in turn, so with fewer a send could wait for a receive that is behind it.
//
// Whichever rank needs them first invites the other, which may be waiting for a third rank.
class Pair : NonMovable {
 public:
  // Starts to listen for the peer's invitation. `device` is null if this rank cannot use its GPU.
  Pair(Team& team, Rank peer, Device* device, const Logger& log);

  void invite() { is_wanted_ = true; }
  // Advances the set-up, and returns whether it has ended. An error fails the team.
  bool advance();
  bool is_connecting() const { return has_begun_ && !has_ended_; }
  bool has_ended() const { return has_ended_; }
  bool is_connected() const { return has_ended_ && from_[0] && from_[1]; }

  CheckedCommunicator& communicator(bool outgoing) const {
    return *from_[outgoing ? group_.rank : 1 - group_.rank];
  }

  template <class Visit>
  void for_each_communicator(Visit visit) const {
    for (const std::unique_ptr<CheckedCommunicator>& communicator : from_) {
      if (communicator) {
        visit(*communicator);
      }
    }
  }

 private:
  Steps set_up(Device* device, const Logger& log);
  bool is_invited();

  Team& team_;
  const Group group_;  // The lower rank is its first member.
  std::array<std::byte, 2> invitations_{};
  Channel channel_;
  std::array<std::unique_ptr<CheckedCommunicator>, 2> from_;  // By sender.
  Steps steps_;
  bool is_wanted_ = false;
  bool has_begun_ = false;
  bool has_ended_ = false;
};

}  // namespace stretto::nccl
