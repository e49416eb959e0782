#include "core/address.h"

#include <fmt/format.h>

#include "base/hash.h"
#include "memory/copy.h"

namespace stretto {
namespace {

// The start of an address.
struct Header {
  std::uint64_t id;
  Location location;
};

// The header of one transport's part of an address.
struct Section {
  std::uint64_t transport;  // A hash of its name. Zero in padding, and once withdrawn.
  std::uint64_t length;
  TransportTerms terms;
};

void append(std::vector<std::byte>& address, ConstBytes more) {
  address.insert(address.end(), more.begin(), more.end());
}

template <class T>
T take(Bytes& bytes) {
  T value{};
  copy(bytes_of(value), bytes.first(sizeof value));
  bytes = bytes.subspan(sizeof value);
  return value;
}

// Calls visit(header's bytes, header, content) for each section.
template <class Visit>
void for_each_section(Bytes rest, Visit visit) {
  while (rest.size() >= sizeof(Section)) {
    const Bytes header = rest.first(sizeof(Section));
    const auto section = take<Section>(rest);
    visit(header, section, rest.first(section.length));
    rest = rest.subspan(section.length);
  }
}

struct Entry {
  TransportTerms terms;
  ConstBytes content;
};

std::optional<Entry> entry_of(const Peer& peer, std::string_view transport) {
  const std::uint64_t wanted = hash_of(transport);
  std::optional<Entry> found;
  for_each_section(peer.addresses, [&](Bytes, const Section& section, Bytes content) {
    if (section.transport == wanted) {
      found = {section.terms, content};
    }
  });
  return found;
}

}  // namespace

std::vector<std::byte> begin_address(const Peer& self) {
  const Header header{self.id, self.location};
  return {bytes_of(header).begin(), bytes_of(header).end()};
}

void append_section(std::vector<std::byte>& address, std::string_view transport,
                    TransportTerms terms, ConstBytes content) {
  const Section section{hash_of(transport), content.size(), terms};
  append(address, bytes_of(section));
  append(address, content);
}

Peer read_address(Bytes address) {
  const auto header = take<Header>(address);
  return {.id = header.id, .location = header.location, .addresses = address};
}

void withdraw_sections(Peer& peer, std::uint64_t withdrawn) {
  for_each_section(peer.addresses, [&](Bytes header, const Section& section, Bytes) {
    if ((withdrawn & 1) != 0) {
      const Section blank{0, section.length};
      copy(header, bytes_of(blank));
    }
    withdrawn >>= 1;
  });
}

std::optional<TransportTerms> terms_of(const Peer& peer, std::string_view transport) {
  const std::optional<Entry> entry = entry_of(peer, transport);
  return entry ? std::optional(entry->terms) : std::nullopt;
}

std::optional<ConstBytes> Peer::address(std::string_view transport) const {
  const std::optional<Entry> entry = entry_of(*this, transport);
  return entry ? std::optional(entry->content) : std::nullopt;
}

std::string Peer::describe() const {
  return fmt::format("{}, pid {}", location.host.data(), location.pid);
}

}  // namespace stretto
