// A packet whose halves land apart, as they may over PCIe, is never taken for a whole one.
#include "components/tl/cuda/device/packet.h"

#include <gtest/gtest.h>

#include <array>

namespace stretto::test {
namespace {

using gpu::PacketSlot;

constexpr std::uint64_t wrap = std::uint64_t{1} << 32;
constexpr auto calls = std::to_array<std::uint64_t>({4, 77, wrap - 1, wrap, wrap + 1, 9 * wrap});
constexpr std::uint64_t payload = 0xfedcba9876543210;

TEST(Packets, KeepTheirPayloadAndCall) {
  for (const std::uint64_t call : calls) {
    const gpu::Packet packet = PacketSlot::of({payload, call}).packet();
    EXPECT_EQ(packet.payload, payload);
    EXPECT_EQ(packet.call, call);
  }
}

TEST(Packets, AreNotValidWithHalfOfAnEarlierOne) {
  for (const std::uint64_t call : calls) {
    const PacketSlot awaited = PacketSlot::of({payload, call});
    for (const std::uint64_t age : {1, 2, 3}) {
      const PacketSlot earlier = PacketSlot::of({~payload, call - age});
      EXPECT_NE((PacketSlot{awaited.first, earlier.second}.packet().call), call);
      EXPECT_NE((PacketSlot{earlier.first, awaited.second}.packet().call), call);
    }
  }
}

}  // namespace
}  // namespace stretto::test
