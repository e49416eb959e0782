// Sends and receives. They involve only their two ranks, and do not advance the team's epoch.
#pragma once

#include "components/tl/cuda/device/communicator.h"

namespace stretto::gpu {

inline constexpr std::uint32_t max_messages = 128;

// One send or receive of a batch.
struct Message {
  std::byte* data;
  std::uint64_t bytes;
  std::uint32_t signature;
  std::uint8_t peer;
  bool outgoing;
  std::uint8_t block_group;  // The blocks that move it. A group has one peer and one direction.
};

// The parameters of the send and receive kernel.
struct SendRecvParams {
  DeviceCommunicator dev_comm;
  std::uint64_t rings_offset;  // In an arena, of a ring for each sender.
  std::uint32_t slot_bytes;
  std::uint32_t blocks_per_group;
  std::uint32_t count;
  Message messages[max_messages];
};

Kernel<SendRecvParams> send_recv_kernel();

}  // namespace stretto::gpu
