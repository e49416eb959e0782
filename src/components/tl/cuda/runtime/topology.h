// The links between the GPUs of a node.
#pragma once

#include <driver_types.h>

#include <string_view>
#include <vector>

#include "base/types.h"

namespace stretto::gpu {

// Link types, from best to worst. A GPU that neither the driver nor NVML shows to this process is
// `hidden`: only the attempt to use its memory shows whether it is reachable.
enum class Link : std::uint8_t { same_gpu, nvlink, pcie, hidden, none };

std::string_view name_of(Link link);

// Packets double the bytes, and go to every rank. Over PCIe, 64 KiB more from one rank take about
// as long as the round trips that packets save.
constexpr bool prefers_packets(Link worst, Rank ranks, std::uint64_t block_bytes) {
  return worst <= Link::nvlink || ranks * block_bytes <= 64 * kib;
}

bool is_same(const cudaUUID_t& left, const cudaUUID_t& right);

// What one GPU can do to another's memory.
struct PeerPath {
  bool access;
  bool native_atomics;
};

// Asks the driver about the link from the GPU with ordinal `own`, or NVML if `other` is hidden.
Link find_link(int own, const cudaUUID_t& other);
// For a peer whose GPU is not known yet: the worst usable link that it may have.
Link guess_link(int own);

// The machine that TL_CUDA_LINKS describes.
class DescribedLinks {
 public:
  // `rows` must be empty, or describe at least `gpus` GPUs.
  DescribedLinks(std::string_view rows, std::size_t gpus);

  bool empty() const { return paths_.empty(); }
  Link link(std::size_t own, std::size_t other) const;

 private:
  std::vector<std::vector<PeerPath>> paths_;  // Indexed as paths_[from][to].
};

}  // namespace stretto::gpu
