// How the ranks of a team that masks map each other's GPU memory. Unlike the steps of connect.h, it
// needs no rank that is masked, and masks those that come too late.
#pragma once

#include "components/tl/cuda/runtime/communicator.h"

namespace stretto::gpu {

// One rank's part in connecting a team for expert calls.
class MaskedConnect : NonMovable {
 public:
  // `comm` is null on a rank that could not create one. Peers count as late only from when
  // `is_awaited` holds, since a request may be made long before it is posted.
  //
  // With a `generation`, the team was connected before its ranks came back and must stay so. A rank
  // that cannot share its GPU is then masked. Otherwise it keeps the whole team from connecting.
  MaskedConnect(Team& team, GpuCommunicator* comm, double wait_seconds, const bool& is_awaited,
                const Generation* generation)
      : team_(team),
        comm_(comm),
        wait_seconds_(wait_seconds),
        is_awaited_(is_awaited),
        generation_(generation) {}

  Steps run(bool& is_connected);

 private:
  Steps vote(Link& link);
  Steps share_workspaces();
  Steps share_slabs();
  std::optional<bool> shares_workspace_with(Rank peer) const;
  bool shares_workspace_with_all() const;
  void mask_one_of_pair(Rank peer);
  void leave_out_masked();
  std::string_view late_to_connect() const;
  void start_wait();
  bool is_late();

  Team& team_;
  GpuCommunicator* comm_;
  double wait_seconds_;
  const bool& is_awaited_;
  const Generation* generation_;
  std::uint32_t waits_ = 0;
  std::optional<double> deadline_;
};

}  // namespace stretto::gpu
