// The bytes by which a context introduces itself: a header, then a section for each transport.
#pragma once

#include <vector>

#include "core/peer.h"

namespace stretto {

// Starts an address with no sections.
std::vector<std::byte> begin_address(const Peer& self);
void append_section(std::vector<std::byte>& address, std::string_view transport,
                    ConstBytes content);

// The peer points into `address`, which may end in zero padding.
Peer read_address(Bytes address);

// Removes the sections whose place has a bit set in `withdrawn`.
void withdraw_sections(Peer& peer, std::uint64_t withdrawn);

}  // namespace stretto
