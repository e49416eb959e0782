#include "components/tl/cuda/links.h"

#include <cstring>

namespace stretto::gpu {
namespace {

bool is_same(const cudaUUID_t& left, const cudaUUID_t& right) {
  return std::memcmp(&left, &right, sizeof left) == 0;
}

bool pair_has(cudaDeviceP2PAttr attribute, int from, int to) {
  int value = 0;
  check(cudaDeviceGetP2PAttribute(&value, attribute, from, to), "inspecting a link between GPUs");
  return value != 0;
}

}  // namespace

std::string_view name_of(Link link) {
  constexpr auto names = std::to_array<std::string_view>(
      {"the same GPU", "NVLink", "PCIe", "a GPU that this process cannot see", "no link"});
  return names[static_cast<std::size_t>(link)];
}

Link link_between(const Device& own, const cudaUUID_t& other) {
  if (is_same(own.uuid(), other)) {
    return Link::same_gpu;
  }
  int count = 0;
  check(cudaGetDeviceCount(&count), "counting GPUs");
  for (int ordinal = 0; ordinal < count; ++ordinal) {
    cudaDeviceProp properties{};
    check(cudaGetDeviceProperties(&properties, ordinal), "reading a GPU's properties");
    if (!is_same(properties.uuid, other)) {
      continue;
    }
    if (!pair_has(cudaDevP2PAttrAccessSupported, own.ordinal(), ordinal)) {
      return Link::none;
    }
    // PCIe peers have access too, but not native atomics.
    return pair_has(cudaDevP2PAttrNativeAtomicSupported, own.ordinal(), ordinal) ? Link::nvlink
                                                                                 : Link::pcie;
  }
  return Link::hidden;
}

}  // namespace stretto::gpu
