#pragma once

#include <functional>
#include <optional>
#include <vector>

#include "component/team.h"
#include "components/tl/cuda/runtime/device.h"

namespace stretto::gpu {

// A buffer from which to tell the call's GPU. It is null on a rank with nothing to move.
const void* sample_buffer(const Call& call);

// The GPU to which a team's first GPU call binds this rank. No GPU is touched before that call,
// since MPI creates teams before the program selects a GPU.
class TeamDevice : NonMovable {
 public:
  static constexpr SetUpStep opening{.activity = "opening the GPU", .waits_for_device = true};

  TeamDevice(Team& team, const Settings& settings) : team_(team), settings_(settings) {}

  // Opens the GPU that holds `sample`, or else the thread's current GPU, and loads the common
  // kernels and `more_kernels`. An error is stored, since a rank without a GPU must still vote.
  Steps open(const void* sample, std::vector<const void*> more_kernels = {});
  bool has_been_tried() const { return has_been_tried_; }

  // Null unless the GPU is open.
  Device* get() { return device_ ? &*device_ : nullptr; }
  const Device* get() const { return device_ ? &*device_ : nullptr; }
  // Returns the device, or throws the error that `open` stored. The next call may retry `open`.
  Device& require();

  // Advances `steps` with the GPU's CUDA context entered, on whichever thread that happens.
  Steps with_context(Steps steps) const;
  // Calls `free_users` to destroy the objects that use the device, and then closes the device.
  void close(const std::function<void()>& free_users);

 private:
  Steps open_ordinal(int ordinal, std::vector<const void*> more_kernels);

  Team& team_;
  const Settings& settings_;
  std::optional<PrimaryContext> context_;
  std::optional<Device> device_;
  std::optional<Error> error_;
  bool has_been_tried_ = false;
};

}  // namespace stretto::gpu
