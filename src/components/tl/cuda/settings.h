#pragma once

#include "config/config.h"

namespace stretto::gpu {

inline constexpr NumberSetting sm_budget_setting{
    "TL_CUDA_SM_BUDGET",
    "16",
    "How many SMs a call uses, unless its arguments say otherwise. Ranks that share a GPU use at "
    "most an equal share of it.",
    {.least = 1}};

inline constexpr BytesSetting window_size_setting{
    "TL_CUDA_WINDOW_SIZE",
    "64M",
    "GPU memory that each rank of a team holds for staging, from the team's first GPU call on. "
    "Larger calls take several rounds.",
    {.least = 64 * kib, .most = 2048 * mib, .team_wide = true}};

inline constexpr SecondsSetting wait_timeout_setting{
    "TL_CUDA_WAIT_TIMEOUT", "300",
    "How long a kernel waits for another rank before the team fails, if the call has no timeout."};

inline constexpr FlagSetting hopper_setting{
    "TL_CUDA_HOPPER",
    "y",
    "With n, a Hopper GPU runs as the smallest Ampere does: no bulk copies, no early start, and "
    "99 KiB of shared memory.",
    {.hidden = true}};

struct Settings {
  explicit Settings(const Config& config)
      : sm_budget(config.get(sm_budget_setting)),
        window_bytes(config.get(window_size_setting)),
        wait_seconds(config.get(wait_timeout_setting)),
        hopper(config.get(hopper_setting)) {}

  std::uint64_t sm_budget;
  std::uint64_t window_bytes;
  double wait_seconds;
  bool hopper;
};

}  // namespace stretto::gpu
