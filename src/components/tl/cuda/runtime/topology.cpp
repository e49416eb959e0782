#include "components/tl/cuda/runtime/topology.h"

#include <array>
#include <cstring>

#include "base/text.h"
#include "components/cuda/wrappers.h"

namespace stretto::gpu {
namespace {

bool pair_has(cudaDeviceP2PAttr attribute, int from, int to) {
  int value = 1;
  if (from != to) {
    check(cudaDeviceGetP2PAttribute(&value, attribute, from, to), "inspecting a link between GPUs");
  }
  return value != 0;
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

GpuTopology GpuTopology::discover() {
  int count = 0;
  check(cudaGetDeviceCount(&count), "counting GPUs");
  GpuTopology topology;
  for (int from = 0; from < count; ++from) {
    cudaDeviceProp properties{};
    check(cudaGetDeviceProperties(&properties, from), "reading a GPU's properties");
    topology.uuids.push_back(properties.uuid);
    std::vector<Path>& row = topology.paths.emplace_back();
    for (int to = 0; to < count; ++to) {
      row.push_back({pair_has(cudaDevP2PAttrAccessSupported, from, to),
                     pair_has(cudaDevP2PAttrNativeAtomicSupported, from, to)});
    }
  }
  return topology;
}

GpuTopology GpuTopology::parse(std::string_view rows, std::size_t gpus) {
  const std::vector<std::string_view> lines = split(rows, ',');
  require(lines.size() >= gpus, "UCC_TL_CUDA_LINKS describes {} GPUs, and the team has {} ranks",
          lines.size(), gpus);
  GpuTopology topology;
  for (const std::string_view line : lines) {
    require(line.size() == lines.size() && line.find_first_not_of("npx") == std::string_view::npos,
            "UCC_TL_CUDA_LINKS: the row '{}' is not {} of the letters n, p and x", line,
            lines.size());
    std::vector<Path>& row = topology.paths.emplace_back();
    for (const char letter : line) {
      row.push_back({letter != 'x', letter == 'n'});
    }
  }
  return topology;
}

std::optional<std::size_t> GpuTopology::find(const cudaUUID_t& uuid) const {
  for (std::size_t gpu = 0; gpu < uuids.size(); ++gpu) {
    if (is_same(uuids[gpu], uuid)) {
      return gpu;
    }
  }
  return std::nullopt;
}

Link GpuTopology::link(std::size_t own, std::optional<std::size_t> other) const {
  if (!other) {
    return Link::hidden;
  }
  if (own == *other) {
    return Link::same_gpu;
  }
  const Path there = paths[own][*other];
  const Path back = paths[*other][own];
  if (!there.access || !back.access) {
    return Link::none;
  }
  // PCIe peers have access too, but not native atomics.
  return there.native_atomics && back.native_atomics ? Link::nvlink : Link::pcie;
}

}  // namespace stretto::gpu
