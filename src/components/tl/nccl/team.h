#pragma once

#include <map>

#include "component/yielding.h"
#include "components/tl/nccl/pair.h"
#include "components/tl/nccl/settings.h"

namespace stretto::nccl {

struct NcclAlgorithm : Algorithm {
  Method method = Method::native;
};

// tl/nccl's state for a team. Each part is set up for the first call that needs it.
class NcclTeam final : public TransportTeam, public Yielding {
 public:
  NcclTeam(Team& team, const Transport& transport, const Settings& settings, const Logger& log)
      : team_(team), transport_(transport), settings_(settings), log_(log) {}
  ~NcclTeam() override;

  bool supports(const Algorithm& algorithm, const Call& call) const override;
  bool yields(const Algorithm& algorithm, const Call& call, bool has_user_rule) const override;
  std::optional<SetUpStep> missing_set_up(const Algorithm& algorithm,
                                          const Call& call) const override;
  Steps set_up(const SetUpStep& step, const Call& call) override;
  void check_arguments(Call& call) override;
  std::unique_ptr<Task> make_task(const Algorithm& algorithm, Call& call) override;

  void await_replays() const override;
  void on_failure() noexcept override;
  void report_faults() override;

 private:
  bool can_reduce(const NcclAlgorithm& algorithm, const Call& call) const;
  bool is_named_by_rules(const Algorithm& algorithm) const;
  Device* device() { return device_ ? &*device_ : nullptr; }
  Steps open_device(int ordinal);
  Steps preload();
  Steps connect_team();
  Steps connect_pair(Rank peer);
  template <class Visit>
  void for_each_communicator(Visit visit);

  Team& team_;
  const Transport& transport_;
  const Settings& settings_;
  const Logger& log_;
  std::optional<Device> device_;
  bool has_tried_device_ = false;
  bool needs_preloading_ = false;
  bool has_voted_ = false;
  mutable std::optional<std::vector<const Algorithm*>> named_by_rules_;
  DeviceMemory::Allocation scratch_{};
  std::unique_ptr<CheckedCommunicator> collectives_;
  std::map<Rank, Pair> pairs_;  // Empty until the team's first message, and then one for each peer.
};

}  // namespace stretto::nccl
