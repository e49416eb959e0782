#include "components/tl/cuda/runtime/topology.h"

#include <algorithm>
#include <array>
#include <cstring>

#include "base/error.h"
#include "base/text.h"
#include "components/cuda/driver.h"
#include "components/tl/cuda/runtime/nvml.h"

namespace stretto::gpu {
namespace {

Link link_of(PeerPath there, PeerPath back) {
  if (!there.access || !back.access) {
    return Link::none;
  }
  // PCIe peers have access too, but not native atomics.
  return there.native_atomics && back.native_atomics ? Link::nvlink : Link::pcie;
}

PeerPath ask_driver(int from, int to) {
  const auto has = [&](CUdevice_P2PAttribute attribute) {
    int value = 0;
    check(driver().peer_attribute(&value, attribute, from, to), "inspecting a link between GPUs");
    return value != 0;
  };
  return {has(CU_DEVICE_P2P_ATTRIBUTE_ACCESS_SUPPORTED),
          has(CU_DEVICE_P2P_ATTRIBUTE_NATIVE_ATOMIC_SUPPORTED)};
}

}  // namespace

std::string_view name_of(Link link) {
  constexpr auto names = std::to_array<std::string_view>(
      {"the same GPU", "NVLink", "PCIe", "a GPU that this process cannot see", "no link"});
  return names[static_cast<std::size_t>(link)];
}

bool is_same(const cudaUUID_t& left, const cudaUUID_t& right) {
  return std::memcmp(&left, &right, sizeof left) == 0;
}

Link find_link(int own, const cudaUUID_t& other) {
  int count = 0;
  check(driver().count_devices(&count), "counting GPUs");
  for (int visible = 0; visible < count; ++visible) {
    if (is_same(uuid_of(visible), other)) {
      return visible == own ? Link::same_gpu
                            : link_of(ask_driver(own, visible), ask_driver(visible, own));
    }
  }
  const std::optional<PeerPath> there = ask_nvml(uuid_of(own), other);
  const std::optional<PeerPath> back = ask_nvml(other, uuid_of(own));
  return there && back ? link_of(*there, *back) : Link::hidden;
}

// A GPU that is the only visible one may have to reach its peers as hidden ones.
Link guess_link(int own) {
  int count = 0;
  check(driver().count_devices(&count), "counting GPUs");
  Link worst = count > 1 ? Link::same_gpu : Link::hidden;
  for (int visible = 0; visible < count; ++visible) {
    worst = std::max(worst, std::min(find_link(own, uuid_of(visible)), Link::hidden));
  }
  return worst;
}

DescribedLinks::DescribedLinks(std::string_view rows, std::size_t gpus) {
  if (rows.empty()) {
    return;
  }
  const std::vector<std::string_view> lines = split(rows, ',');
  require(lines.size() >= gpus, "UCC_TL_CUDA_LINKS describes {} GPUs, and the team has {} ranks",
          lines.size(), gpus);
  for (const std::string_view line : lines) {
    require(line.size() == lines.size() && line.find_first_not_of("npx") == std::string_view::npos,
            "UCC_TL_CUDA_LINKS: the row '{}' is not {} of the letters n, p and x", line,
            lines.size());
    std::vector<PeerPath>& row = paths_.emplace_back();
    for (const char letter : line) {
      row.push_back({letter != 'x', letter == 'n'});
    }
  }
}

Link DescribedLinks::link(std::size_t own, std::size_t other) const {
  return own == other ? Link::same_gpu : link_of(paths_[own][other], paths_[other][own]);
}

}  // namespace stretto::gpu
