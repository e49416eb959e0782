#pragma once

#include <functional>

#include "components/tl/cuda/algorithms.h"
#include "components/tl/cuda/binding.h"
#include "components/tl/cuda/matmul/matmul_task.h"
#include "core/component.h"
#include "select/tuning.h"

namespace stretto::gpu {

// It touches no GPU before its first call, since MPI makes teams before the program picks one.
class CudaTeam : public TransportTeam {
 public:
  CudaTeam(Team& team, const Transport& transport, Postbox& postbox, const Settings& settings,
           const Logger& log)
      : team_(team), transport_(transport), postbox_(postbox), settings_(settings), log_(log) {}
  ~CudaTeam() override;

  bool supports(const Algorithm& algorithm, const Call& call) const override;
  std::unique_ptr<Task> make_task(const Algorithm& algorithm, Call& call) override;

  void on_failure() noexcept override;
  void on_loss(Rank rank) noexcept override;
  void report_faults() override;

 private:
  std::unique_ptr<Task> make_collective(Method method, Call& call);
  void open_device(const Call& call) const;
  void open_binding(const Call& call) const;
  bool is_bound(const Call& call) const;
  bool has_signboard() const;
  bool vote(std::optional<bool>& outcome, const std::function<bool()>& ballot) const;
  bool is_paired(const Call& call) const;
  bool suits(const CudaAlgorithm& algorithm, const Call& call) const;
  bool user_asks_for(const Algorithm& algorithm) const;

  Team& team_;
  const Transport& transport_;
  Postbox& postbox_;
  const Settings& settings_;
  const Logger& log_;
  // The first call fills these in while it asks whether it is supported.
  mutable std::optional<PrimaryContext> context_;
  mutable std::optional<Device> device_;
  mutable std::optional<Binding> binding_;
  mutable bool tried_binding_ = false;
  mutable std::optional<bool> binding_vote_;
  mutable std::optional<bool> signboard_vote_;
  mutable std::optional<std::vector<TuneRule>> user_rules_;
  Matmuls matmuls_;
};

}  // namespace stretto::gpu
