// What a CudaTeam does only if it masks: connecting without some ranks, and taking them back.
#include "component/context.h"
#include "component/service.h"
#include "components/tl/cuda/runtime/masked_connect.h"
#include "components/tl/cuda/team.h"

namespace stretto::gpu {

bool CudaTeam::copy_mask(std::int32_t* masked, void* stream) {
  if (comm_) {
    comm_->copy_mask(masked, static_cast<cudaStream_t>(stream));
  } else {
    write_mask(team_, masked, static_cast<cudaStream_t>(stream));
  }
  return true;
}

// The window comes first, since a call that lacks memory for it can be retried only until the vote.
Steps CudaTeam::connect_masking_team(const Generation* generation) {
  open_communicator();
  if (comm_) {
    team_.context().device_memory().with_room(
        [this] { comm_->arenas().allocate(WorkspacePart::window); });
  }
  MaskedConnect connect(team_, comm_ ? &*comm_ : nullptr, settings_.wait_seconds, has_waiting_post_,
                        generation);
  bool is_connected = false;
  Steps connecting = connect.run(is_connected);
  if (generation == nullptr) {
    connecting = or_fail_team(team_, std::move(connecting));
  }
  co_await connecting;
  is_connected_ = has_windows_ = is_connected;
  named_by_rules_ = team_.algorithms_named_by_rules(transport_);
}

void CudaTeam::await_replays() const {
  if (comm_) {
    comm_->await_replays();
  }
}

void CudaTeam::end_generation() {
  ipc_.close(team_);
  if (comm_) {
    comm_->end_generation();
  }
}

Steps CudaTeam::begin_generation(const Generation& generation) {
  if (generation.uses_device && device_.get() == nullptr) {
    device_.open(nullptr).advance();
  }
  return device_.with_context(reconnect(generation));
}

Steps CudaTeam::reconnect(Generation generation) {
  generation_ = generation.number;
  has_tried_communicator_ = comm_.has_value();
  has_waiting_post_ = true;
  if (!generation.uses_device) {
    is_connected_.reset();
  }
  try {
    if (comm_) {
      comm_->begin_generation(generation.number);
    }
    if (generation.uses_device) {
      co_await connect_masking_team(&generation);
    }
  } catch (...) {
    // The program may replay a graph even so, which must find a signal pad for every rank.
    for (Rank peer = 0; comm_ && peer < team_.size(); ++peer) {
      comm_->arenas().leave_out(peer);
    }
    throw;
  }
}

}  // namespace stretto::gpu
