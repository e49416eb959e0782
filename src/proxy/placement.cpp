#include "proxy/placement.h"

#include <hwloc.h>
#include <hwloc/glibc-sched.h>

#include "base/error.h"

namespace stretto::proxy {
namespace {

// Separate from the topology that every context loads, because scanning the buses is slow.
hwloc_topology_t machine_with_buses() {
  static const hwloc_topology_t topology = [] {
    hwloc_topology_t loaded = nullptr;
    if (hwloc_topology_init(&loaded) != 0) {
      fail_with_errno("starting hwloc");
    }
    hwloc_topology_set_type_filter(loaded, HWLOC_OBJ_PCI_DEVICE, HWLOC_TYPE_FILTER_KEEP_IMPORTANT);
    hwloc_topology_set_flags(loaded, HWLOC_TOPOLOGY_FLAG_DONT_CHANGE_BINDING);
    if (hwloc_topology_load(loaded) != 0) {
      fail_with_errno("reading the machine's topology");
    }
    return loaded;
  }();
  return topology;
}

}  // namespace

std::optional<cpu_set_t> cpus_near(const std::string& pci_address) {
  if (pci_address.empty()) {
    return std::nullopt;
  }
  hwloc_topology_t machine = machine_with_buses();
  hwloc_obj_t device = hwloc_get_pcidev_by_busidstring(machine, pci_address.c_str());
  if (device == nullptr) {
    return std::nullopt;
  }
  cpu_set_t cpus;
  hwloc_cpuset_to_glibc_sched_affinity(
      machine, hwloc_get_non_io_ancestor_obj(machine, device)->cpuset, &cpus, sizeof cpus);
  return CPU_COUNT(&cpus) != 0 ? std::optional(cpus) : std::nullopt;
}

}  // namespace stretto::proxy
