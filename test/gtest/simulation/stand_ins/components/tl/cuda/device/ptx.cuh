// The PTX wrappers on the CPU, as on a GPU before Hopper. A load of a flag lets other fibers run.
#pragma once

#include <atomic>
#include <chrono>
#include <cstring>

#include "components/tl/cuda/device/communicator.h"
#include "simulation/grid.h"

namespace stretto::gpu::ptx {

inline std::uint64_t nanoseconds() {
  return std::chrono::nanoseconds(std::chrono::steady_clock::now().time_since_epoch()).count();
}

template <class T>
T load_acquire(const T& location) {
  test::simulation::yield();
  return __atomic_load_n(&location, __ATOMIC_ACQUIRE);
}

inline void store_release(auto& location, std::uint64_t value) {
  __atomic_store_n(&location, value, __ATOMIC_RELEASE);
}
inline void store_relaxed(auto& location, std::uint64_t value) { store_release(location, value); }

inline std::uint64_t load_local(const void* location) {
  return load_acquire(*static_cast<const std::uint64_t*>(location));
}
inline void store_local(void* location, std::uint64_t value) {
  store_release(*static_cast<std::uint64_t*>(location), value);
}

inline Packet load_packet(const PacketSlot& location) {
  return PacketSlot{load_acquire(location.first), load_acquire(location.second)}.packet();
}
inline Packet load_packet_relaxed(const PacketSlot& location) { return load_packet(location); }

inline void store_packet(PacketSlot& location, Packet packet) {
  store_release(location.first, PacketSlot::of(packet).first);
  store_release(location.second, PacketSlot::of(packet).second);
}

inline void load_16_async(void* shared, const void* from) { std::memcpy(shared, from, 16); }

inline constexpr auto nothing = [](auto... /*arguments*/) {};
inline constexpr auto await_async_loads = nothing, fence_shared_proxy = nothing,
                      fence_global_proxy = nothing, init_transaction_barrier = nothing,
                      tma_load = nothing, tma_load_evict_first = nothing, arrive = nothing,
                      tma_store = nothing, tma_store_evict_first = nothing,
                      commit_tma_stores = nothing, await_tma_store_reads = nothing,
                      await_tma_stores = nothing, prefetch = nothing, allow_next_kernel = nothing,
                      await_previous_kernel = nothing;

inline bool has_passed(std::uint64_t* /*barrier*/, std::uint32_t /*parity*/) { return true; }

}  // namespace stretto::gpu::ptx
