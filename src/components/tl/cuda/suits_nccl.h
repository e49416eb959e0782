#pragma once

#include "component/call.h"
#include "components/tl/cuda/runtime/topology.h"

namespace stretto::gpu {

// Whether NCCL should run a collective better than tl/cuda's kernels, in which all ranks read from
// all. Over PCIe those reads share the host bridges, which a ring crosses once. An NVLink switch
// that reduces nearly halves the bytes of an allreduce, at a higher latency.
inline bool suits_nccl(Link worst, bool switch_reduces, const Call& call) {
  constexpr std::uint64_t least_for_pcie = 8 * kib + 1;  // Shorter calls take one hop, in packets.
  constexpr std::uint64_t least_for_switch = 16 * mib;
  if (call.group.size <= 2) {
    return false;
  }
  if (worst <= Link::nvlink) {
    return worst == Link::nvlink && switch_reduces && call.op == Op::allreduce &&
           call.agreed_size >= least_for_switch;
  }
  const bool has_ring = reduces(call.op) || call.op == Op::allgather || call.op == Op::allgatherv ||
                        call.op == Op::bcast;
  return has_ring && call.agreed_size >= least_for_pcie;
}

}  // namespace stretto::gpu
