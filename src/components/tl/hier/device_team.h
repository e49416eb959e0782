#pragma once

#include "components/tl/hier/hier_task.h"

namespace stretto::hier {

// tl/hier's side of a team for calls on device memory. Their steps start during post, ahead of
// earlier host calls' steps, and so need sub-teams of their own.
class DeviceTeam : NonMovable {
 public:
  explicit DeviceTeam(const Hierarchy& host) : host_(host) {}

  // The first call that it could take blocks, until all ranks have made theirs.
  bool supports(const Call& call);
  std::unique_ptr<Task> make_task(Call& call, HierBody body);

 private:
  void set_up(const Call& call);
  bool node_runs_on_device(const Call& call);
  Steps agree_on(bool& yes);

  const Hierarchy& host_;
  std::optional<Hierarchy> hierarchy_;
  bool saves_traffic_ = false;
};

}  // namespace stretto::hier
