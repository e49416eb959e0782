#pragma once

#include <sched.h>

#include <optional>
#include <string>

namespace stretto::proxy {

// The CPUs nearest to the PCI device at that address, of those that this process may use. Nothing
// if the system does not show the device.
std::optional<cpu_set_t> cpus_near(const std::string& pci_address);

}  // namespace stretto::proxy
