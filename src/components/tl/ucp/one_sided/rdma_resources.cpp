#include "components/tl/ucp/one_sided/rdma_resources.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <cstring>
#include <set>

#include "base/text.h"
#include "topo/nics.h"

namespace stretto::ucp {
namespace {

// One transport on one device.
struct Resource {
  std::string device;
  std::uint64_t domain_bit;
  bool is_rdma;
  bool is_tcp;
};

// A line reads "# resource 3 : md 2 dev 1 flags -- rc_mlx5/mlx5_0:1".
std::vector<Resource> resources_in(std::string_view description) {
  std::vector<Resource> resources;
  for (const std::string_view line : split(description, '\n')) {
    const std::vector<std::string_view> words = split(line, ' ');
    if (words.size() > 6 && words[1] == "resource" && words[4] == "md") {
      const std::string_view name = words.back();
      resources.push_back({std::string(name.substr(name.find('/') + 1)),
                           std::uint64_t{1} << std::stoul(std::string(words[5])), names_rdma(name),
                           name.starts_with("tcp/")});
    }
  }
  return resources;
}

}  // namespace

std::uint64_t rdma_domains(std::string_view context_description) {
  std::uint64_t domains = 0;
  for (const Resource& resource : resources_in(context_description)) {
    domains |= resource.is_rdma ? resource.domain_bit : 0;
  }
  return domains;
}

std::vector<std::byte> packed_key(ucp_context_h context, ucp_mem_h memory) {
  void* buffer = nullptr;
  std::size_t bytes = 0;
  check(ucp_rkey_pack(context, memory, &buffer, &bytes), "packing a key to memory");
  const std::unique_ptr<std::byte, void (*)(void*)> key(static_cast<std::byte*>(buffer),
                                                        ucp_rkey_buffer_release);
  return {key.get(), key.get() + bytes};
}

// A packed key starts with that set. UCX keeps the format, since releases talk to each other.
std::uint64_t domains_of(ucp_context_h context, ucp_mem_h memory) {
  std::uint64_t domains = 0;
  std::memcpy(&domains, packed_key(context, memory).data(), sizeof domains);
  return domains;
}

Rendezvous best_rendezvous(std::string_view context_description) {
  return context_description.find(" srd/") != std::string_view::npos ? Rendezvous::by_get
                                                                     : Rendezvous::by_ucx;
}

// Within a node UCX prefers CUDA IPC to the NIC, and its copies can queue behind a waiting kernel.
bool has_rdma_rendezvous(std::string_view endpoint_description) {
  std::vector<std::string_view> lanes = split(endpoint_description, '\n');
  std::erase_if(lanes, [](std::string_view lane) { return lane.find(" rma_bw") == lane.npos; });
  return std::ranges::any_of(lanes, names_rdma) &&
         std::ranges::none_of(
             lanes, [](std::string_view lane) { return lane.find("cuda_ipc/") != lane.npos; });
}

std::optional<std::string> devices_near(const std::string& pci_address,
                                        std::string_view context_description) {
  std::set<std::string> ports;
  std::set<std::string> devices;
  for (const Resource& resource : resources_in(context_description)) {
    if (resource.is_rdma || resource.is_tcp) {
      (resource.is_rdma ? ports : devices).insert(resource.device);
    }
  }
  if (pci_address.empty() || ports.empty()) {
    return std::nullopt;
  }
  for (const std::string& port : best_ports_for(pci_address, {ports.begin(), ports.end()})) {
    devices.insert(port);
  }
  return fmt::to_string(fmt::join(devices, ","));
}

}  // namespace stretto::ucp
