#pragma once

#include "components/tl/hier/level.h"

namespace stretto::hier {

// What a hierarchical algorithm works with.
struct Tiers {
  const Hierarchy& hierarchy;
  Level node;
  Level rail;
  Channel channel;  // To any rank of the team. It also holds the scratch.
  Script* script = nullptr;

  // Memory on the device that holds `sample`, for the steps of the script.
  Bytes device_scratch(const void* sample, std::size_t bytes) const;
  // Turns a sum over all ranks into the call's result.
  void finish_average(const Call& call, Bytes sum) const;
};

using HierBody = Steps (*)(Tiers& tiers, const Call& call);

class HierTask final : public Task {
 public:
  HierTask(Hierarchy& hierarchy, Call& call, HierBody body);

  bool close() noexcept override;
  void list_awaited(std::vector<Rank>& ranks) const override;

 private:
  Steps run() override;

  Hierarchy& hierarchy_;
  HierBody body_;
  Tiers tiers_;
};

}  // namespace stretto::hier
