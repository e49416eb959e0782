// The machine of eight GPUs that the stand-ins for the driver and NVML describe.
#pragma once

#include <array>
#include <cstdint>
#include <vector>

namespace stand_in {

inline constexpr int gpus = 8;

enum class Path : std::uint8_t { none, pcie, nvlink };

struct Machine {
  Path (*path)(int from, int to) = nullptr;
  std::vector<int> visible;  // As in CUDA_VISIBLE_DEVICES.
  // NVML shows only the visible GPUs too, as under a device cgroup.
  bool is_confined = false;
  bool nvml_starts = true;
  int second_context_error = 0;  // Set if the compute mode allows only one.
};

inline constexpr std::array<std::uint8_t, 15> uuid_start{
    0x0a, 0xf1, 0x82, 0x03, 0xc4, 0x05, 0x96, 0x07, 0xe8, 0x09, 0xba, 0x0b, 0x7c, 0x0d, 0xfe};
// The GPU's number follows as the last byte.
inline constexpr const char* uuid_text_start = "GPU-0af18203-c405-9607-e809-ba0b7c0dfe0";

[[gnu::visibility("default")]] Machine& machine();
[[gnu::visibility("default")]] int nvml_starts_so_far();

}  // namespace stand_in
