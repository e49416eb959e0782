#pragma once

#include "components/tl/cuda/across/harbour.h"
#include "components/tl/cuda/across/settings.h"

namespace stretto::gpu {

// tl/cuda on a team that spans nodes, where it takes only expert calls. It touches no GPU before
// the first.
class FarTeam final : public TransportTeam {
 public:
  FarTeam(Team& team, Postbox& postbox, const Settings& settings, const Logger& log)
      : team_(team), postbox_(postbox), settings_(settings), log_(log) {}
  ~FarTeam() override;

  bool supports(const Algorithm& algorithm, const Call& call) const override;
  std::unique_ptr<Task> make_task(const Algorithm& algorithm, Call& call) override;

  void on_failure() noexcept override;
  void report_faults() override;

 private:
  void open_device(const stretto_ep_routing_t& routing) const;
  void open_harbour(const stretto_ep_routing_t& routing) const;

  Team& team_;
  Postbox& postbox_;
  const Settings& settings_;
  const Logger& log_;
  // The first plan fills these in while it asks whether it is supported.
  mutable std::optional<PrimaryContext> context_;
  mutable std::optional<Device> device_;
  mutable std::unique_ptr<Harbour> harbour_;
  mutable bool voted_ = false;
};

// These run with the device's context entered.
std::unique_ptr<Task> make_far_count(Team& team, Call& call, Device& device);
std::unique_ptr<Task> make_far_plan(Team& team, Call& call, Harbour& harbour, bool low_latency);
std::unique_ptr<Task> make_far_dispatch(Team& team, Call& call, Harbour& harbour);
std::unique_ptr<Task> make_far_combine(Team& team, Call& call, Harbour& harbour);

}  // namespace stretto::gpu
