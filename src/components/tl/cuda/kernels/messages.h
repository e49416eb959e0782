// Sends and receives. They involve only their two ranks, and leave the team's clock alone.
#pragma once

#include "components/tl/cuda/kernels/fabric.h"

namespace stretto::gpu {

inline constexpr std::uint32_t most_messages = 128;

struct Message {
  std::byte* data;
  std::uint64_t bytes;
  std::uint32_t signature;
  std::uint8_t peer;
  bool outgoing;
  std::uint8_t crew;  // The blocks that move it. A crew has one peer and one direction.
};

struct MessageParams {
  Fabric fabric;
  std::uint64_t rings_offset;  // In an arena, of a ring for each sender.
  std::uint32_t slot_bytes;
  std::uint32_t blocks_per_crew;
  std::uint32_t count;
  Message messages[most_messages];
};

Kernel<MessageParams> message_kernel();

}  // namespace stretto::gpu
