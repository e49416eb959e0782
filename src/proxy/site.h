// What the parts of one rank's proxy share.
#pragma once

#include <atomic>
#include <vector>

#include "base/error.h"
#include "proxy/board.h"
#include "proxy/channels.h"

namespace stretto::proxy {

struct Region {
  Bytes bytes;
  MemoryKind kind;
};

// The proxy adds to it, and any thread reads it.
class Tally {
 public:
  void add(std::uint64_t amount) { total_.store(total() + amount, std::memory_order_relaxed); }
  std::uint64_t total() const { return total_.load(std::memory_order_relaxed); }

 private:
  std::atomic<std::uint64_t> total_ = 0;
};

struct Tallies {
  Tally commands, copied_bytes, sent_bytes, received_bytes, staged_bytes, sleeps;
};

// News that a peer has closed its channels, or else cannot be reached.
struct Departure {
  Rank peer;
  std::optional<std::string> trouble = {};
};

struct Site : NonMovable {
  Site(Team& team, Board board) : team(team), board(std::move(board)) {}

  std::byte* address(std::uint32_t region, Word offset) const {
    return regions[region].bytes.data() + offset;
  }

  Team& team;  // The proxy uses only its failure, and what never changes.
  Board board;
  Mapping staging;
  std::unique_ptr<Device> device;  // It has pinned those two, so it goes first.
  fifo::Handle handle{};           // As the device's threads see it.
  std::vector<Region> regions;
  std::vector<std::uint64_t> region_sizes;  // Of all ranks, by rank and then by region.
  std::vector<Departure> departures;        // Routes add them, and the proxy acts on them.
  std::optional<Rank> stalled_by;  // The peer of a command for which its route has no room.
  Tallies tallies;
};

// Checks the options, and sets up what needs no other rank.
std::unique_ptr<Site> open_site(Team& team, const Options& options);

}  // namespace stretto::proxy
