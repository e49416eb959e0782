#pragma once

#include <algorithm>

#include "base/hash.h"
#include "core/team.h"

namespace stretto {

// The ranks of one v-collective tell each other its memory kind, for the sake of those that have no
// bytes and were given none. Only they wait for the round.
class KindRound : NonMovable {
 public:
  // From a rank that will take part in no further round. It outranks every kind.
  static constexpr auto no_more = static_cast<MemoryKind>(0xff);

  static std::uint64_t domain_key_of(const Team& team) { return mix(team.key(), "memory kind"); }

  KindRound(Team& team, std::uint32_t number, MemoryKind own)
      : channel_(team.service_channel(Envelope{domain_key_of(team), number})),
        kinds_(channel_.scratch_array<MemoryKind>(team.size())) {
    // A rank that does not know says "host", which any device kind outranks.
    kinds_[team.rank()] = own;
    for (Rank distance = 1; distance < team.size(); ++distance) {
      const Rank peer = (team.rank() + distance) % team.size();
      channel_.send(peer, bytes_of(kinds_[team.rank()]));
      channel_.receive(peer, bytes_of(kinds_[peer]));
    }
  }

  bool has_ended() { return channel_.wait().await_ready(); }
  MemoryKind agreed() const { return *std::max_element(kinds_.begin(), kinds_.end()); }
  void list_awaited(std::vector<Rank>& ranks) const { channel_.list_awaited(ranks); }

 private:
  Channel channel_;
  std::span<MemoryKind> kinds_;
};

}  // namespace stretto
