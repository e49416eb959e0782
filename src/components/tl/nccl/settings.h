#pragma once

#include "config/config.h"

namespace stretto::nccl {

inline constexpr FlagSetting batch_invariant_setting{
    "TL_NCCL_BATCH_INVARIANT",
    "n",
    "Reduces floating-point numbers in rank order, as tl/cuda does, so that an element's result "
    "depends neither on the size of the call nor on NCCL's choice of algorithm.",
    {.team_wide = true}};

inline constexpr BytesSetting scratch_size_setting{
    "TL_NCCL_SCRATCH_SIZE",
    "32M",
    "GPU memory that each rank of a team holds for reductions in rank order, from the first on. "
    "Longer calls take several rounds.",
    {.least = 256 * kib, .most = 2048 * mib, .team_wide = true}};

inline constexpr SecondsSetting wait_timeout_setting{
    "TL_NCCL_WAIT_TIMEOUT", "300",
    "How long a GPU stays in one NCCL call before the team fails, if the call has no timeout."};

// The values of the settings above, read once for each context.
struct Settings {
  explicit Settings(const Config& config)
      : is_batch_invariant(config.get(batch_invariant_setting)),
        scratch_bytes(config.get(scratch_size_setting)),
        wait_seconds(config.get(wait_timeout_setting)) {}

  bool is_batch_invariant;
  std::uint64_t scratch_bytes;
  double wait_seconds;
};

}  // namespace stretto::nccl
