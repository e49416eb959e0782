// The kind of processor, in the words that the sections of ucc.conf use.
#pragma once

#include <array>
#include <compare>
#include <string_view>

#include "base/types.h"

namespace stretto {

inline constexpr auto cpu_vendor_names = std::to_array<std::string_view>(
    {"unknown", "intel", "amd", "arm", "ppc", "fujitsu", "zhaoxin", "nvidia"});

inline constexpr auto cpu_model_names = std::to_array<std::string_view>(
    {"unknown",   "nehalem",  "westmere", "sandybridge",    "ivybridge",     "haswell",
     "broadwell", "skylake",  "icelake",  "sapphirerapids", "emeraldrapids", "graniterapids",
     "naples",    "rome",     "milan",    "genoa",          "turin",         "zhangjiang",
     "wudaokou",  "lujiazui", "aarch64",  "grace",          "a64fx",         "monaka"});

// A kind of processor, as indices into those lists.
struct Cpu {
  std::uint8_t vendor = 0;
  std::uint8_t model = 0;

  auto operator<=>(const Cpu&) const = default;
};

// On x86, from CPUID's vendor string, family and model. On Arm, `maker` is the implementer's code,
// such as "0x41", `family` is zero, and `model` is the part number.
STRETTO_EXPORT Cpu identify_cpu(std::string_view maker, unsigned family, unsigned model);

}  // namespace stretto
