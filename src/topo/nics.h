#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include "base/types.h"

namespace stretto {

// Those of the RDMA `ports`, such as "mlx5_0:1", that best serve the PCI device at that address:
// the fastest, since management ports are slow, and of those the nearest. It keeps all that tie.
STRETTO_EXPORT std::vector<std::string> best_ports_for(const std::string& pci_address,
                                                       std::vector<std::string> ports,
                                                       const std::filesystem::path& sysfs = "/sys");

}  // namespace stretto
