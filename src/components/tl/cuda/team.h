#pragma once

#include "components/tl/cuda/binding.h"
#include "core/component.h"

namespace stretto::gpu {

struct CudaAlgorithm : Algorithm {
  bool low_latency = false;
};

// It touches no GPU before its first call, since MPI makes teams before the program picks one.
class CudaTeam : public TransportTeam {
 public:
  CudaTeam(Team& team, Postbox& postbox, const Settings& settings, const Logger& log)
      : team_(team), postbox_(postbox), settings_(settings), log_(log) {}
  ~CudaTeam() override;

  bool supports(const Algorithm& algorithm, const Call& call) const override;
  std::unique_ptr<Task> make_task(const Algorithm& algorithm, Call& call) override;

 private:
  void open_device(const Call& call) const;
  void bind(const Call& call) const;

  Team& team_;
  Postbox& postbox_;
  const Settings& settings_;
  const Logger& log_;
  // The first call fills these in while it asks whether it is supported.
  mutable std::optional<PrimaryContext> context_;
  mutable std::optional<Device> device_;
  mutable std::optional<Binding> binding_;
  mutable bool voted_ = false;
};

}  // namespace stretto::gpu
