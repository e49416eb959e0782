// What UCX can do by RDMA. It tells that only in the descriptions that it prints.
#pragma once

#include <optional>

#include "components/tl/ucp/worker.h"

namespace stretto::ucp {

// A bit for each of the context's memory domains that has an RDMA transport.
std::uint64_t rdma_domains(std::string_view context_description);
std::vector<std::byte> packed_key(ucp_context_h context, ucp_mem_h memory);
// A bit for each memory domain that has registered the memory.
std::uint64_t domains_of(ucp_context_h context, ucp_mem_h memory);

// The kind that the context's NICs can move in place.
Rendezvous best_rendezvous(std::string_view context_description);

// Whether a NIC moves the endpoint's rendezvous payloads in place. Otherwise UCX copies them.
bool has_rdma_rendezvous(std::string_view endpoint_description);

// The context's network devices as a list for UCX_NET_DEVICES, with only those RDMA ports that best
// serve the PCI device at that address. Nullopt if there is no address or no such port.
std::optional<std::string> devices_near(const std::string& pci_address,
                                        std::string_view context_description);

}  // namespace stretto::ucp
