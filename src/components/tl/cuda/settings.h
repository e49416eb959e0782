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
    "GPU memory that each rank of a team holds for data that peers cannot address directly, once "
    "its calls need it. Larger calls take several rounds.",
    {.least = 64 * kib, .most = 2048 * mib, .team_wide = true}};

inline constexpr NumberSetting windows_setting{
    "TL_CUDA_WINDOWS",
    "2",
    "How many teams of a process get a whole window for collectives on memory that peers cannot "
    "map. Others use about 2 MiB. Expert calls and copy_engine always get one.",
    {}};

inline constexpr BytesSetting ring_size_setting{
    "TL_CUDA_RING_SIZE",
    "16M",
    "GPU memory that each rank of a team holds for what others send it, from its first message "
    "on, in equal shares. A send that fits its share ends without the receive.",
    {.least = 256 * kib, .most = 2048 * mib, .team_wide = true}};

inline constexpr BytesSetting send_buffer_size_setting{
    "TL_CUDA_SEND_BUFFER_SIZE",
    "128M",
    "GPU memory that each rank of a team holds from its first deferred plan on. The SEND of a call "
    "that needs more than a quarter of it waits for the other ranks.",
    {.most = 2048 * mib, .team_wide = true}};

inline constexpr NumberSetting mappings_setting{
    "TL_CUDA_MAPPINGS",
    "128",
    "How many cudaMalloc allocations of a rank its peers in a team keep mapped, up to 16384 / "
    "ranks. Others are copied "
    "through the window.",
    {.most = 4096}};

inline constexpr BytesSetting direct_size_setting{
    "TL_CUDA_DIRECT_SIZE",
    "2M",
    "A dispatch or combine by expert moves each row straight between mapped buffers, if no rank's "
    "tokens have more bytes than this. Otherwise, and without NVLink, a token crosses to a rank "
    "once, which costs more barriers.",
    {}};

inline constexpr SecondsSetting wait_timeout_setting{
    "TL_CUDA_WAIT_TIMEOUT", "300",
    "How long a kernel waits for another rank before the team fails, if the call has no timeout."};

inline constexpr FlagSetting hopper_setting{
    "TL_CUDA_HOPPER",
    "y",
    "With n, a Hopper GPU runs as the smallest Ampere does: no TMA copies, no early start, and "
    "99 KiB of shared memory.",
    {.hidden = true}};

inline constexpr TextSetting links_setting{
    "TL_CUDA_LINKS",
    "",
    "For tests: takes rank i to be on GPU i of a described machine. A row for each GPU, with "
    "commas between, has a letter for its link to each: n for NVLink, p for PCIe, x for none.",
    {.team_wide = true, .hidden = true}};

// The values of the settings above, read once for each context.
struct Settings {
  explicit Settings(const Config& config)
      : sm_budget(config.get(sm_budget_setting)),
        window_bytes(config.get(window_size_setting)),
        windows(config.get(windows_setting)),
        ring_bytes(config.get(ring_size_setting)),
        send_buffer_bytes(config.get(send_buffer_size_setting)),
        mappings(config.get(mappings_setting)),
        direct_bytes(config.get(direct_size_setting)),
        wait_seconds(config.get(wait_timeout_setting)),
        hopper(config.get(hopper_setting)),
        links(config.get(links_setting)) {}

  std::uint64_t sm_budget;
  std::uint64_t window_bytes;
  std::uint64_t windows;
  std::uint64_t ring_bytes;
  std::uint64_t send_buffer_bytes;
  std::uint64_t mappings;
  std::uint64_t direct_bytes;
  double wait_seconds;
  bool hopper;
  std::string links;
};

}  // namespace stretto::gpu
