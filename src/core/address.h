// A context's address: a header, then a section for each transport.
#pragma once

#include <vector>

#include "component/peer.h"

namespace stretto {

// The members of one OOB, in its order. All of them hold the same address table, and it never
// changes.
struct AddressTable {
  std::uint64_t key = 0;  // Random, and new for each exchange.
  std::vector<Peer> peers;
  std::vector<std::byte> storage;
};

// The terms on which a context uses a transport. They travel with its address, so that a team can
// compare them without a message.
struct TransportTerms {
  std::uint64_t rules_hash;   // Of the transport's TUNE rules and team-wide settings.
  std::uint64_t takes_calls;  // Zero if UCC_TLS excludes it, and it is open so that teams can form.
};

// An empty section after those of the transports. A context that has it can stage calls.
inline constexpr std::string_view staging_section = "staging";

// Starts an address with no sections.
std::vector<std::byte> begin_address(const Peer& self);
void append_section(std::vector<std::byte>& address, std::string_view transport,
                    TransportTerms terms, ConstBytes content);

// The peer points into `address`, which may end in zero padding.
Peer read_address(Bytes address);

// Nullopt if the peer lacks that transport.
std::optional<TransportTerms> terms_of(const Peer& peer, std::string_view transport);

// Removes the sections whose index is a set bit in `withdrawn`.
void withdraw_sections(Peer& peer, std::uint64_t withdrawn);

}  // namespace stretto
