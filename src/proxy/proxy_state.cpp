#include "proxy/proxy_state.h"

#include <bit>

#include "component/context.h"

namespace stretto::proxy {
namespace {

void check(const Options& options) {
  constexpr std::uint32_t max_signals = 4096;
  constexpr std::uint32_t deepest_fifo = 65536;
  require(options.regions.size() <= max_regions, "{} regions are more than the {} allowed",
          options.regions.size(), max_regions);
  require(options.signals >= 1 && options.signals <= max_signals,
          "num_signals is {}, but the most is {}", options.signals, max_signals);
  require(std::has_single_bit(options.fifo_depth) && options.fifo_depth <= deepest_fifo,
          "fifo_depth is {}, but must be a power of two up to {}", options.fifo_depth,
          deepest_fifo);
  require(options.timeout_seconds > 0, "timeout_seconds is {}, but must be positive",
          options.timeout_seconds);
  require(options.spin_seconds >= 0, "spin_seconds is {}, but must not be negative",
          options.spin_seconds);
  require(options.staging_bytes >= 128 * kib && options.staging_bytes <= 1024 * mib,
          "staging_bytes is {}, but must be from 128 KiB to 1 GiB", options.staging_bytes);
  for (std::size_t index = 0; index < options.regions.size(); ++index) {
    const Bytes region = options.regions[index];
    require(region.data() != nullptr || region.empty(), "region {} is NULL, but has {} bytes",
            index, region.size());
  }
}

MemoryKind kind_of(Bytes region, const Device& device, const Context& context) {
  if (region.empty()) {
    return MemoryKind::host;
  }
  require(device.kind() != MemoryKind::host || context.classify(region.data()) == MemoryKind::host,
          "the region at {} is GPU memory, but mem_type is HOST",
          static_cast<const void*>(region.data()));
  return device.classify(region);
}

// The head and the known tail get a cache line each, since all producer threads use both.
constexpr std::size_t line_words = 16;

std::vector<Word> first_device_counters(const ProxyState& state) {
  std::vector<Word> words(2 * line_words + std::size_t{state.handle.ranks} * state.handle.signals);
  words[0] = words[line_words] = state.team.context().counter_start();
  return words;
}

}  // namespace

std::unique_ptr<ProxyState> create_proxy_state(Team& team, const Options& options) {
  check(options);
  auto state = std::make_unique<ProxyState>(
      team, ControlBlock(team.size(), options.signals, options.fifo_depth,
                         team.context().counter_start()));
  state->device = options.open_device();
  for (const Bytes region : options.regions) {
    state->regions.push_back({region, kind_of(region, *state->device, team.context())});
  }
  state->handle.signals = options.signals;
  state->needs_rdma = options.needs_rdma;
  state->is_in_place = state->needs_rdma || options.stages_nothing;
  return state;
}

void share_with_device(ProxyState& state, const Options& options) {
  constexpr double longest_seconds = 1e9;
  state.handle = state.control_block.handle_at(state.device->pin(state.control_block.bytes()));
  state.handle.rank = state.team.rank();
  state.handle.timeout_ns =
      static_cast<Word>(1e9 * std::min(options.timeout_seconds, longest_seconds));
  const std::vector<Word> counters = first_device_counters(state);
  state.handle.head =
      reinterpret_cast<Word*>(state.device->allocate(std::as_bytes(std::span(counters))));
  state.handle.known_tail = state.handle.head + line_words;
  state.handle.taken = state.handle.head + 2 * line_words;
}

void start_over(ProxyState& state) {
  const std::vector<Word> counters = first_device_counters(state);
  state.device->write(reinterpret_cast<std::byte*>(state.handle.head),
                      std::as_bytes(std::span(counters)));
  state.control_block.start_over(state.team.context().counter_start());
  state.disconnects.clear();
}

}  // namespace stretto::proxy
