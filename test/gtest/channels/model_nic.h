// A stand-in for a NIC that reaches device memory. The bytes travel through another transport.
#pragma once

#include <functional>

#include "component/am_transport.h"
#include "component/proxy_device.h"

namespace stretto::test {

// What the NIC does with device memory.
enum class Nic : std::uint8_t {
  absent,
  works,
  cannot_register,
  has_no_rdma_path,
  corrupts,
  loses_payloads,
  breaks_connections,
  cannot_reach_rank_1,  // With any memory, and without an error.
};

// How it reads and writes that memory.
struct Bus {
  std::function<void(Bytes to, const std::byte* from)> read;
  std::function<void(std::byte* to, ConstBytes from)> write;
};

// A bus to a real GPU, whose copies pass the kernels that wait for them. It lasts as long as the
// process.
Bus bus_to(std::unique_ptr<proxy::Device> gpu);

std::unique_ptr<ActiveMessageTransport> with_nic(std::unique_ptr<ActiveMessageTransport> inner,
                                                 Nic nic, Bus bus);

// What the NICs of this process have done so far.
struct NicCounts {
  std::uint64_t registrations;
  std::uint64_t bytes_read;
};
NicCounts nic_counts();

}  // namespace stretto::test
