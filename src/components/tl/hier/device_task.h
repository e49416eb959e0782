#pragma once

#include "components/tl/hier/hier_task.h"

namespace stretto::hier {

// A call on device memory: kernels inside the node, and staged steps between nodes. On a stream,
// post enqueues all of them. A plain post runs one after the other.
class DeviceTask final : public Task {
 public:
  DeviceTask(Hierarchy& hierarchy, Call& call, HierBody body);

  bool follows_stream() const override { return true; }
  bool runs_unattended() const override;
  void order_on(void* stream) override;
  bool close() noexcept override;
  void list_awaited(std::vector<Rank>& ranks) const override;

 private:
  Steps run() override;
  Steps run_on_stream(std::uint64_t turn);
  Steps run_plainly(std::uint64_t turn);
  Steps await_turn(std::uint64_t turn);
  bool may_touch(const Task& step) const;

  Hierarchy& hierarchy_;
  Script script_;
};

}  // namespace stretto::hier
