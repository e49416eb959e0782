#pragma once

#include <functional>

#include "components/tl/cuda/algorithms.h"
#include "components/tl/cuda/matmul/matmul_task.h"
#include "components/tl/cuda/runtime/communicator.h"
#include "core/component.h"
#include "select/tuning.h"

namespace stretto::gpu {

// tl/cuda's state for a team within one node. It does not touch the GPU before its first call,
// since MPI creates teams before the program selects one.
class CudaTeam : public TransportTeam {
 public:
  CudaTeam(Team& team, const Transport& transport, IpcHandleExchange& ipc, const Settings& settings,
           const Logger& log)
      : team_(team), transport_(transport), ipc_(ipc), settings_(settings), log_(log) {}
  ~CudaTeam() override;

  bool supports(const Algorithm& algorithm, const Call& call) const override;
  std::unique_ptr<Task> make_task(const Algorithm& algorithm, Call& call) override;

  void on_failure() noexcept override;
  void on_loss(Rank rank) noexcept override;
  void report_faults() override;

 private:
  std::unique_ptr<Task> make_collective(Method method, Call& call);
  void open_device(const Call& call) const;
  void open_communicator(const Call& call) const;
  bool is_connected(const Call& call) const;
  bool has_semaphores() const;
  bool vote(std::optional<bool>& outcome, const std::function<bool()>& run_vote) const;
  bool is_pair_connected(const Call& call) const;
  bool suits(const CudaAlgorithm& algorithm, const Call& call) const;
  bool user_asks_for(const Algorithm& algorithm) const;

  Team& team_;
  const Transport& transport_;
  IpcHandleExchange& ipc_;
  const Settings& settings_;
  const Logger& log_;
  // `supports` creates these for the first call.
  mutable std::optional<PrimaryContext> context_;
  mutable std::optional<Device> device_;
  mutable std::optional<GpuCommunicator> comm_;
  mutable bool tried_communicator_ = false;
  mutable std::optional<bool> comm_vote_;
  mutable std::optional<bool> semaphores_vote_;
  mutable std::optional<std::vector<TuneRule>> user_rules_;
  MatmulTaskFactory matmuls_;
};

}  // namespace stretto::gpu
