#pragma once

#include "components/tl/cuda/ep/internode/communicator.h"
#include "components/tl/cuda/ep/internode/settings.h"

namespace stretto::gpu {

// tl/cuda's state for a team that spans nodes, where it runs only expert-parallel calls. It does
// not touch the GPU before the first of them.
class InternodeTeam final : public TransportTeam {
 public:
  InternodeTeam(Team& team, IpcHandleExchange& ipc, const Settings& settings, const Logger& log)
      : team_(team), ipc_(ipc), settings_(settings), log_(log) {}
  ~InternodeTeam() override;

  bool supports(const Algorithm& algorithm, const Call& call) const override;
  std::unique_ptr<Task> make_task(const Algorithm& algorithm, Call& call) override;

  void on_failure() noexcept override;
  void report_faults() override;

 private:
  void open_device(const stretto_ep_routing_t& routing) const;
  void open_internode_comm(const stretto_ep_routing_t& routing) const;

  Team& team_;
  IpcHandleExchange& ipc_;
  const Settings& settings_;
  const Logger& log_;
  // `supports` creates these for the first plan.
  mutable std::optional<PrimaryContext> context_;
  mutable std::optional<Device> device_;
  mutable std::unique_ptr<InternodeCommunicator> internode_comm_;
  mutable bool voted_ = false;
};

// Call these with the device's context entered.
std::unique_ptr<Task> make_internode_count(Team& team, Call& call, Device& device);
std::unique_ptr<Task> make_internode_plan(Team& team, Call& call,
                                          InternodeCommunicator& internode_comm, bool low_latency);
std::unique_ptr<Task> make_internode_dispatch(Team& team, Call& call,
                                              InternodeCommunicator& internode_comm);
std::unique_ptr<Task> make_internode_combine(Team& team, Call& call,
                                             InternodeCommunicator& internode_comm);

}  // namespace stretto::gpu
