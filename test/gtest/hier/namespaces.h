#pragma once

#include <array>
#include <cstdint>

#include "base/descriptor.h"

namespace stretto::test {

// Two network namespaces, joined by a veth pair and by nothing else. They have no names, so they go
// with the last process that holds them. Make them in a forked process, which moves into one.
class LinkedNamespaces {
 public:
  static constexpr const char* device = "link0";

  // Throws if this user may not make them, or if iproute2 is missing.
  LinkedNamespaces();

  // Moves the calling process.
  void enter(unsigned side) const;

 private:
  std::array<Descriptor, 2> sides_;
};

// The TCP segments with data that this process's open sockets have sent, as the kernel counts them.
std::uint64_t tcp_segments_sent();

}  // namespace stretto::test
