#include "topo/cpu.h"

#include <algorithm>

namespace stretto {
namespace {

// A CPU generation, with the model numbers that identify it.
struct Generation {
  std::string_view vendor;
  std::string_view name;
  unsigned family;
  std::array<unsigned, 4> models;  // Zeros fill the rest.
};

constexpr auto generations = std::to_array<Generation>({
    {"intel", "nehalem", 6, {0x1a, 0x1e, 0x1f, 0x2e}},
    {"intel", "westmere", 6, {0x25, 0x2c, 0x2f}},
    {"intel", "sandybridge", 6, {0x2a, 0x2d}},
    {"intel", "ivybridge", 6, {0x3a, 0x3e}},
    {"intel", "haswell", 6, {0x3c, 0x3f, 0x45, 0x46}},
    {"intel", "broadwell", 6, {0x3d, 0x47, 0x4f, 0x56}},
    {"intel", "skylake", 6, {0x4e, 0x55, 0x5e}},
    {"intel", "icelake", 6, {0x6a, 0x6c}},
    {"intel", "sapphirerapids", 6, {0x8f}},
    {"intel", "emeraldrapids", 6, {0xcf}},
    {"intel", "graniterapids", 6, {0xad, 0xae}},
    {"amd", "naples", 0x17, {0x01, 0x29}},
    {"amd", "rome", 0x17, {0x31}},
    {"amd", "milan", 0x19, {0x01}},
    {"amd", "genoa", 0x19, {0x11}},
    {"amd", "turin", 0x1a, {0x02, 0x11}},
    {"zhaoxin", "zhangjiang", 6, {0x0f}},
    {"zhaoxin", "wudaokou", 7, {0x1b}},
    {"zhaoxin", "lujiazui", 7, {0x3b}},
    {"fujitsu", "a64fx", 0, {0x001}},
    {"fujitsu", "monaka", 0, {0x003}},
});

std::string_view vendor_of(std::string_view maker) {
  if (maker == "GenuineIntel") {
    return "intel";
  }
  if (maker == "AuthenticAMD") {
    return "amd";
  }
  if (maker == "CentaurHauls" || maker.find("Shanghai") != std::string_view::npos) {
    return "zhaoxin";
  }
  if (maker == "0x46") {
    return "fujitsu";
  }
  return maker.starts_with("0x") ? "arm" : "unknown";
}

Cpu named(std::string_view vendor, std::string_view model) {
  const auto place = [](const auto& names, std::string_view name) {
    return static_cast<std::uint8_t>(std::find(names.begin(), names.end(), name) - names.begin());
  };
  return {place(cpu_vendor_names, vendor), place(cpu_model_names, model)};
}

}  // namespace

Cpu identify_cpu(std::string_view maker, unsigned family, unsigned model) {
  // Grace reports itself as Arm's Neoverse V2.
  if (maker == "0x41" && model == 0xd4f) {
    return named("nvidia", "grace");
  }
  const std::string_view vendor = vendor_of(maker);
  for (const Generation& known : generations) {
    if (known.vendor == vendor && known.family == family && model != 0 &&
        std::find(known.models.begin(), known.models.end(), model) != known.models.end()) {
      return named(vendor, known.name);
    }
  }
  return named(vendor, vendor == "arm" ? "aarch64" : "unknown");
}

}  // namespace stretto
