// Wrappers for PTX instructions that CUDA C++ lacks. Those that need Hopper are empty in code for
// earlier GPUs, where the host never enables them.
#pragma once

#include "components/tl/cuda/device/communicator.h"

#if __CUDA_ARCH__ >= 900
#define STRETTO_HOPPER_ASM(...) asm volatile(__VA_ARGS__)
#else
#define STRETTO_HOPPER_ASM(...)
#endif

namespace stretto::gpu::ptx {

__device__ inline std::uint64_t nanoseconds() {
  std::uint64_t time;
  asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(time));
  return time;
}

__device__ inline std::uint64_t load_acquire(const std::uint64_t& location) {
  std::uint64_t value;
  asm volatile("ld.acquire.sys.global.u64 %0, [%1];" : "=l"(value) : "l"(&location) : "memory");
  return value;
}

__device__ inline void store_release(std::uint64_t& location, std::uint64_t value) {
  asm volatile("st.release.sys.global.u64 [%0], %1;" ::"l"(&location), "l"(value) : "memory");
}

__device__ inline void store_relaxed(std::uint64_t& location, std::uint64_t value) {
  asm volatile("st.relaxed.sys.global.u64 [%0], %1;" ::"l"(&location), "l"(value) : "memory");
}

// These two order nothing, and are for kernels on the same GPU.
__device__ inline std::uint64_t load_local(const void* location) {
  std::uint64_t value;
  asm volatile("ld.relaxed.gpu.global.u64 %0, [%1];" : "=l"(value) : "l"(location) : "memory");
  return value;
}

__device__ inline void store_local(void* location, std::uint64_t value) {
  asm volatile("st.relaxed.gpu.global.u64 [%0], %1;" ::"l"(location), "l"(value) : "memory");
}

__device__ inline Packet load_packet(const PacketSlot& location) {
  PacketSlot slot;
  asm volatile("ld.acquire.sys.global.v2.u64 {%0, %1}, [%2];"
               : "=l"(slot.first), "=l"(slot.second)
               : "l"(&location)
               : "memory");
  return slot.packet();
}

// For a packet that says nothing about other memory.
__device__ inline Packet load_packet_relaxed(const PacketSlot& location) {
  PacketSlot slot;
  asm volatile("ld.relaxed.sys.global.v2.u64 {%0, %1}, [%2];"
               : "=l"(slot.first), "=l"(slot.second)
               : "l"(&location)
               : "memory");
  return slot.packet();
}

__device__ inline void store_packet(PacketSlot& location, Packet packet) {
  const PacketSlot slot = PacketSlot::of(packet);
  asm volatile("st.relaxed.sys.global.v2.u64 [%0], {%1, %2};" ::"l"(&location), "l"(slot.first),
               "l"(slot.second)
               : "memory");
}

__device__ inline std::uint32_t shared_address(const void* pointer) {
  return static_cast<std::uint32_t>(__cvta_generic_to_shared(pointer));
}

__device__ inline void load_16_async(void* shared, const void* from) {
  asm volatile("cp.async.cg.shared.global [%0], [%1], 16;" ::"r"(shared_address(shared)), "l"(from)
               : "memory");
}

__device__ inline void await_async_loads() { asm volatile("cp.async.wait_all;" ::: "memory"); }

// TMA copies go through the async proxy, which ordinary fences do not cover.
__device__ inline void fence_shared_proxy() {
  STRETTO_HOPPER_ASM("fence.proxy.async.shared::cta;" :: : "memory");
}

__device__ inline void fence_global_proxy() {
  STRETTO_HOPPER_ASM("fence.proxy.async.global;" :: : "memory");
}

__device__ inline void init_transaction_barrier(std::uint64_t* barrier) {
  STRETTO_HOPPER_ASM(
      "mbarrier.init.shared::cta.b64 [%0], 1;" ::"r"(shared_address(barrier)) : "memory");
}

// On sm_120, shared::cluster makes a TMA load a call into the driver, which reserves gigabytes of
// GPU memory for it. CUDA before 12.8 has no other form.
#if __CUDACC_VER_MAJOR__ * 100 + __CUDACC_VER_MINOR__ >= 1208
#define STRETTO_TMA_LOAD "cp.async.bulk.shared::cta.global.mbarrier::complete_tx::bytes"
#else
#define STRETTO_TMA_LOAD "cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes"
#endif

__device__ inline void tma_load(void* shared, const void* from, std::uint32_t bytes,
                                std::uint64_t* barrier) {
  STRETTO_HOPPER_ASM("mbarrier.expect_tx.relaxed.cta.shared::cta.b64 [%3], %2;" STRETTO_TMA_LOAD
                     " [%0], [%1], %2, [%3];" ::"r"(shared_address(shared)),
                     "l"(from), "r"(bytes), "r"(shared_address(barrier)) : "memory");
}

// As `tma_load`, but the L2 cache evicts these bytes before others.
__device__ inline void tma_load_evict_first(void* shared, const void* from, std::uint32_t bytes,
                                            std::uint64_t* barrier) {
  STRETTO_HOPPER_ASM(
      "{ .reg .b64 policy; createpolicy.fractional.L2::evict_first.b64 policy, 1.0;"
      "mbarrier.expect_tx.relaxed.cta.shared::cta.b64 [%3], %2;" STRETTO_TMA_LOAD
      ".L2::cache_hint [%0], [%1], %2, [%3], policy; }" ::"r"(shared_address(shared)),
      "l"(from), "r"(bytes), "r"(shared_address(barrier)) : "memory");
}

__device__ inline void arrive(std::uint64_t* barrier) {
  STRETTO_HOPPER_ASM(
      "mbarrier.arrive.shared::cta.b64 _, [%0];" ::"r"(shared_address(barrier)) : "memory");
}

__device__ inline bool has_passed(std::uint64_t* barrier, std::uint32_t parity) {
  std::uint32_t passed = 1;
  STRETTO_HOPPER_ASM(
      "{ .reg .pred done; mbarrier.try_wait.parity.shared::cta.b64 done, [%1], %2;"
      "selp.u32 %0, 1, 0, done; }" : "=r"(passed) : "r"(shared_address(barrier)),
      "r"(parity) : "memory");
  return passed != 0;
}

__device__ inline void tma_store(void* to, const void* shared, std::uint32_t bytes) {
  STRETTO_HOPPER_ASM("cp.async.bulk.global.shared::cta.bulk_group [%0], [%1], %2;" ::"l"(to),
                     "r"(shared_address(shared)), "r"(bytes) : "memory");
}

__device__ inline void tma_store_evict_first(void* to, const void* shared, std::uint32_t bytes) {
  STRETTO_HOPPER_ASM(
      "{ .reg .b64 policy; createpolicy.fractional.L2::evict_first.b64 policy, 1.0;"
      "cp.async.bulk.global.shared::cta.bulk_group.L2::cache_hint [%0], [%1], %2, policy; }" ::"l"(
          to),
      "r"(shared_address(shared)), "r"(bytes) : "memory");
}

__device__ inline void commit_tma_stores() {
  STRETTO_HOPPER_ASM("cp.async.bulk.commit_group;" :: : "memory");
}

__device__ inline void await_tma_store_reads() {
  STRETTO_HOPPER_ASM("cp.async.bulk.wait_group.read 0;" :: : "memory");
}

__device__ inline void await_tma_stores() {
  STRETTO_HOPPER_ASM("cp.async.bulk.wait_group 0;" :: : "memory");
}

__device__ inline void prefetch(const void* location) {
  asm volatile("prefetch.global.L2 [%0];" ::"l"(location));
}

// Programmatic dependent launch: a kernel starts early once the previous one allows it. It must
// wait for that kernel before it reads its results.
__device__ inline void allow_next_kernel() {
  STRETTO_HOPPER_ASM("griddepcontrol.launch_dependents;");
}

__device__ inline void await_previous_kernel() {
  STRETTO_HOPPER_ASM("griddepcontrol.wait;" :: : "memory");
}

}  // namespace stretto::gpu::ptx
