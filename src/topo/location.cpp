#include "topo/location.h"

#include <hwloc.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cstdlib>
#include <fstream>
#include <memory>
#include <string>

#include "base/error.h"
#include "base/hash.h"
#include "base/process.h"

namespace stretto {
namespace {

// Loaded once and never freed, since reading it takes milliseconds.
hwloc_topology_t machine() {
  static const hwloc_topology_t topology = [] {
    hwloc_topology_t loaded = nullptr;
    if (hwloc_topology_init(&loaded) != 0) {
      fail_with_errno("starting hwloc");
    }
    hwloc_topology_set_all_types_filter(loaded, HWLOC_TYPE_FILTER_KEEP_NONE);
    hwloc_topology_set_type_filter(loaded, HWLOC_OBJ_PACKAGE, HWLOC_TYPE_FILTER_KEEP_ALL);
    // Sockets need no probing, and hwloc would probe by moving this thread across the cores.
    hwloc_topology_set_flags(loaded, HWLOC_TOPOLOGY_FLAG_DONT_CHANGE_BINDING);
    if (hwloc_topology_load(loaded) != 0) {
      fail_with_errno("reading the machine's topology");
    }
    return loaded;
  }();
  return topology;
}

std::uint64_t namespace_id(const char* path) {
  struct stat status{};
  return stat(path, &status) == 0 ? status.st_ino : 0;
}

// Containers on one machine count as different nodes unless they share what local peers rely on.
std::uint64_t node_id(std::string_view label) {
  std::string boot;
  std::ifstream("/proc/sys/kernel/random/boot_id") >> boot;
  return hash_of(std::string_view(boot), std::string_view(host_name()),
                 namespace_id("/proc/self/ns/net"), namespace_id("/proc/self/ns/pid"), label);
}

void read_binding(Location& location) {
  const std::unique_ptr<hwloc_bitmap_s, void (*)(hwloc_bitmap_t)> cpus(hwloc_bitmap_alloc(),
                                                                       hwloc_bitmap_free);
  if (hwloc_get_cpubind(machine(), cpus.get(), HWLOC_CPUBIND_THREAD) != 0) {
    hwloc_bitmap_copy(cpus.get(), hwloc_topology_get_allowed_cpuset(machine()));
  }
  location.first_cpu = hwloc_bitmap_first(cpus.get());
  location.cpu_count = hwloc_bitmap_weight(cpus.get());
  for (hwloc_obj_t cover = hwloc_get_obj_covering_cpuset(machine(), cpus.get()); cover != nullptr;
       cover = cover->parent) {
    if (cover->type == HWLOC_OBJ_PACKAGE) {
      location.socket = static_cast<std::int32_t>(cover->logical_index);
    }
  }
}

Cpu read_cpu() {
  hwloc_obj_t package = hwloc_get_obj_by_type(machine(), HWLOC_OBJ_PACKAGE, 0);
  // Arm's fields have other names than x86's.
  const auto field = [&](const char* x86, const char* arm) {
    for (const char* name : {x86, arm}) {
      if (const char* value =
              package != nullptr ? hwloc_obj_get_info_by_name(package, name) : nullptr) {
        return value;
      }
    }
    return "";
  };
  return identify_cpu(field("CPUVendor", "CPUImplementer"),
                      std::strtoul(field("CPUFamilyNumber", ""), nullptr, 0),
                      std::strtoul(field("CPUModelNumber", "CPUPart"), nullptr, 0));
}

}  // namespace

Location locate_this_process(std::string_view label) {
  const std::size_t colon = label.find(':');
  Location location{.node = node_id(label.substr(0, colon)), .pid = getpid(), .cpu = read_cpu()};
  host_name().copy(location.host.data(), location.host.size() - 1);
  read_binding(location);
  if (colon != std::string_view::npos) {
    location.socket = static_cast<std::int32_t>(hash_of(label.substr(colon)) >> 33);
  }
  return location;
}

}  // namespace stretto
