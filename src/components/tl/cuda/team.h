#pragma once

#include "component/yielding.h"
#include "components/tl/cuda/algorithms.h"
#include "components/tl/cuda/matmul/matmul_task.h"
#include "components/tl/cuda/runtime/communicator.h"
#include "components/tl/cuda/runtime/team_device.h"

namespace stretto::gpu {

// tl/cuda's state for a team within one node. Each part is set up for the first call that needs it.
class CudaTeam : public TransportTeam, public Yielding {
 public:
  CudaTeam(Team& team, const Transport& transport, IpcHandleExchange& ipc, const Settings& settings,
           const Logger& log)
      : team_(team),
        transport_(transport),
        ipc_(ipc),
        settings_(settings),
        log_(log),
        device_(team, settings) {}
  ~CudaTeam() override;

  bool supports(const Algorithm& algorithm, const Call& call) const override;
  bool yields(const Algorithm& algorithm, const Call& call, bool has_user_rule) const override;
  std::optional<SetUpStep> missing_set_up(const Algorithm& algorithm,
                                          const Call& call) const override;
  Steps set_up(const SetUpStep& step, const Call& call) override;
  void check_arguments(Call& call) override;
  std::unique_ptr<Task> make_task(const Algorithm& algorithm, Call& call) override;
  void note_waiting_post() override { has_waiting_post_ = true; }

  // team_masks.cpp has these.
  bool copy_mask(std::int32_t* masked, void* stream) override;
  bool connects_devices() const override { return is_connected_ == true; }
  void await_replays() const override;
  void end_generation() override;
  Steps begin_generation(const Generation& generation) override;

  void on_failure() noexcept override;
  void on_loss(Rank rank) noexcept override;
  void report_faults() override;

 private:
  bool suits(const CudaAlgorithm& algorithm, const Call& call) const;
  void open_communicator();
  Steps connect_team();
  Steps connect_masking_team(const Generation* generation);
  Steps reconnect(Generation generation);
  Steps connect_peer(Rank peer);
  Steps share_semaphores();
  Steps share_windows();
  Steps share_send_buffers();
  bool has_deferred_plan(const Call& call) const;
  std::unique_ptr<Task> make_collective(Method method, Call& call);

  Team& team_;
  const Transport& transport_;
  IpcHandleExchange& ipc_;
  const Settings& settings_;
  const Logger& log_;
  TeamDevice device_;
  std::optional<GpuCommunicator> comm_;
  bool has_tried_communicator_ = false;
  // The results of the votes on the communicator and on the semaphores. Empty before the vote.
  std::optional<bool> is_connected_;
  std::optional<bool> has_semaphores_;
  bool has_windows_ = false;
  bool has_send_buffers_ = false;
  bool has_switch_reduction_ = false;  // Every rank's GPU supports NVLink multicast.
  std::uint64_t generation_ = 0;
  bool has_waiting_post_ = false;                 // For the set-up step that is under way.
  std::vector<const Algorithm*> named_by_rules_;  // Filled in with the first vote.
  MatmulTaskFactory matmuls_;
};

}  // namespace stretto::gpu
