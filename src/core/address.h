// A context's address: a header, then a section for each transport.
#pragma once

#include <vector>

#include "core/peer.h"

namespace stretto {

// A context's standing vote on a transport. Every team that holds the context can count it.
struct TransportVote {
  std::uint64_t rules_hash;   // Of its TUNE rules and team-wide settings.
  std::uint64_t takes_calls;  // Zero if UCC_TLS excludes it, and it is open so that teams can form.
};

// Starts an address with no sections.
std::vector<std::byte> begin_address(const Peer& self);
void append_section(std::vector<std::byte>& address, std::string_view transport, TransportVote vote,
                    ConstBytes content);

// The peer points into `address`, which may end in zero padding.
Peer read_address(Bytes address);

// Nothing if the peer lacks that transport.
std::optional<TransportVote> vote_of(const Peer& peer, std::string_view transport);

// Removes the sections whose place has a bit set in `withdrawn`.
void withdraw_sections(Peer& peer, std::uint64_t withdrawn);

}  // namespace stretto
