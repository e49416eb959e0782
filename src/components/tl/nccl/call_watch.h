#pragma once

#include <atomic>

#include "component/team.h"
#include "components/cuda/kernel_watchdog.h"
#include "components/tl/nccl/communicator.h"
#include "components/tl/nccl/kernels.h"

namespace stretto::nccl {

// Finds the faults of one communicator's calls, replays among them, and stops NCCL's kernels.
//
// NCCL does not say whom it waits for. So a rank that has been in one call for long sends a note to
// the rank before it, and one that has no such note from the rank after it waits for that rank.
class CallWatch final : public gpu::WatchedKernels, NonMovable {
 public:
  // `peer` is set for a communicator that carries messages.
  CallWatch(Team& team, std::optional<Rank> peer, int device, Communicator& communicator,
            HostStatus& status, const Logger& log);
  ~CallWatch();

  // The error of a call that the GPU has found to differ from its peers'.
  std::optional<Error> mismatch() const;
  // The rank that the GPU is known to wait for.
  std::optional<Rank> awaited() const;

  // Makes the calls that are on streams fail, and all later ones. NCCL's kernels give up a little
  // later.
  void abort() noexcept;
  // The caller has entered the context.
  void report_faults();

  void watch_kernels() override;
  std::optional<int> gpu_to_await_at_exit() const override;

 private:
  // Measures how long the GPU has been in its current call.
  class Stopwatch {
   public:
    double seconds_in(CurrentCall call);

   private:
    std::uint64_t call_ = 0;
    double since_ = 0;
  };

  static constexpr Rank nobody = ~Rank{0};

  CurrentCall current() const;
  void exchange_notes(CurrentCall call, bool is_stalled);
  std::optional<Error> verdict_on(double waited);
  [[noreturn]] void end_halted_process();

  Team& team_;
  const std::optional<Rank> peer_;
  const int device_;
  Communicator& communicator_;
  HostStatus& status_;
  const Logger& log_;
  std::atomic<Rank> awaited_ = nobody;

  // Only the kernel watchdog uses these three.
  Stopwatch watchdog_clock_;
  std::optional<double> nccl_failed_at_;
  std::optional<double> team_failed_at_;

  Stopwatch clock_;
  std::optional<std::uint32_t> warned_of_;
  CurrentCall sent_{};
  CurrentCall arriving_{};
  CurrentCall heard_{};
  std::optional<Channel> to_previous_;
  std::optional<Channel> from_next_;
};

}  // namespace stretto::nccl
