#pragma once

#include <array>
#include <string_view>

#include "topo/cpu.h"

namespace stretto {

// The node, socket and cores on which a process runs. Ranks exchange it as bytes.
struct Location {
  static constexpr std::int32_t no_socket = -1;

  // Equal for processes that can share memory, descriptors and process ids.
  std::uint64_t node = 0;
  std::int32_t pid = 0;
  std::int32_t socket = no_socket;  // Set if the process is bound within one socket.
  std::uint32_t first_cpu = 0;
  std::uint32_t cpu_count = 0;
  std::array<char, 64> host{};
  Cpu cpu = {};
};

// `label` is NODE or NODE:SOCKET. Processes that differ in a part of it count as being on different
// nodes or sockets, even on one machine.
STRETTO_EXPORT Location locate_this_process(std::string_view label);

}  // namespace stretto
