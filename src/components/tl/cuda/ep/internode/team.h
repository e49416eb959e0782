#pragma once

#include "components/tl/cuda/ep/internode/communicator.h"
#include "components/tl/cuda/ep/internode/settings.h"
#include "components/tl/cuda/runtime/team_device.h"

namespace stretto::gpu {

// tl/cuda's state for a team that spans nodes, where it runs only expert-parallel calls.
class InternodeTeam final : public TransportTeam {
 public:
  InternodeTeam(Team& team, IpcHandleExchange& ipc, const Settings& settings, const Logger& log)
      : team_(team), ipc_(ipc), settings_(settings), log_(log), device_(team, settings) {}
  ~InternodeTeam() override;

  bool supports(const Algorithm& algorithm, const Call& call) const override;
  std::optional<SetUpStep> missing_set_up(const Algorithm& algorithm,
                                          const Call& call) const override;
  Steps set_up(const SetUpStep& step, const Call& call) override;
  void check_arguments(Call& call) override;
  std::unique_ptr<Task> make_task(const Algorithm& algorithm, Call& call) override;

  bool copy_mask(std::int32_t* masked, void* stream) override;
  bool connects_devices() const override { return is_connected_ == true; }
  void await_replays() const override;
  void end_generation() override;
  Steps begin_generation(const Generation& generation) override;
  void on_failure() noexcept override;
  void on_loss(Rank rank) noexcept override;
  void report_faults() override;

 private:
  Steps open_device(const void* sample);
  Steps finish_opening(Steps opening);
  const RelayMap& nodes_on(Device& device);
  Steps connect();
  Steps reconnect(Generation generation);
  void check_masking(const Call& call) const;

  Team& team_;
  IpcHandleExchange& ipc_;
  const Settings& settings_;
  const Logger& log_;
  TeamDevice device_;
  std::optional<DeviceRelayMap> relay_map_;  // For counts, which need no other rank.
  std::unique_ptr<InternodeCommunicator> internode_comm_;
  std::optional<bool> is_connected_;  // The result of the vote.
};

// Call these with the device's context entered.
std::unique_ptr<Task> make_internode_count(Team& team, Call& call, Device& device,
                                           const RelayMap& relay_map);
std::unique_ptr<Task> make_internode_plan(Team& team, Call& call,
                                          InternodeCommunicator& internode_comm,
                                          const RelayMap& nodes, bool low_latency);
std::unique_ptr<Task> make_internode_dispatch(Team& team, Call& call,
                                              InternodeCommunicator& internode_comm);
std::unique_ptr<Task> make_internode_combine(Team& team, Call& call,
                                             InternodeCommunicator& internode_comm);

}  // namespace stretto::gpu
