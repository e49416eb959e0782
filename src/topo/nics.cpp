#include "topo/nics.h"

#include <algorithm>
#include <fstream>
#include <tuple>

#include "base/text.h"

namespace stretto {
namespace {

using std::filesystem::path;

template <class T>
T first_word(const path& file, T if_missing) {
  T value = std::move(if_missing);
  std::ifstream(file) >> value;
  return value;
}

// A device's folder lies in those of the bridges above it.
std::ptrdiff_t shared_levels(const path& one, const path& other) {
  std::error_code ignored;
  const path first = canonical(one, ignored);
  const path second = canonical(other, ignored);
  return std::distance(first.begin(), std::ranges::mismatch(first, second).in1);
}

}  // namespace

std::vector<std::string> best_ports_for(const std::string& pci_address,
                                        std::vector<std::string> ports, const path& sysfs) {
  const path device = sysfs / "bus/pci/devices" / lower(pci_address);
  // At one rate, an Ethernet port beside InfiniBand is usually the one for storage.
  const auto merit = [&](const std::string& name) {
    const std::size_t colon = name.find(':');
    const path nic = sysfs / "class/infiniband" / name.substr(0, colon);
    const path port = nic / "ports" / name.substr(colon + 1);
    return std::tuple(
        first_word(port / "rate", 0.0),
        first_word(port / "link_layer", std::string()) == "InfiniBand",
        shared_levels(device, nic / "device"),
        first_word(device / "numa_node", -1) == first_word(nic / "device/numa_node", -1));
  };
  if (!ports.empty()) {
    const auto best = merit(std::ranges::max(ports, {}, merit));
    std::erase_if(ports, [&](const std::string& name) { return merit(name) != best; });
  }
  return ports;
}

}  // namespace stretto
