// Data that carries its own flag, as in a low-latency protocol, and so needs no fence.
#pragma once

#include <cstdint>

namespace stretto::gpu {

// Eight bytes of data, which are valid once `call` is the awaited one.
struct Packet {
  std::uint64_t payload;
  std::uint64_t call;
};

// A packet in a signal pad. It is stored in one access, but over PCIe only eight bytes are sure to
// land together. So each half has a flag, and halves of different packets give neither's call.
struct alignas(16) PacketSlot {
  static constexpr PacketSlot of(Packet packet) {
    const auto low = static_cast<std::uint32_t>(packet.call);
    const auto high = static_cast<std::uint32_t>(packet.call >> 32);
    return {join(low, static_cast<std::uint32_t>(packet.payload)),
            join(low + high, static_cast<std::uint32_t>(packet.payload >> 32))};
  }

  constexpr Packet packet() const {
    const auto low = static_cast<std::uint32_t>(first >> 32);
    return {join(static_cast<std::uint32_t>(second), static_cast<std::uint32_t>(first)),
            join(static_cast<std::uint32_t>(second >> 32) - low, low)};
  }

  std::uint64_t first;
  std::uint64_t second;

 private:
  static constexpr std::uint64_t join(std::uint32_t high, std::uint32_t low) {
    return std::uint64_t{high} << 32 | low;
  }
};

}  // namespace stretto::gpu
