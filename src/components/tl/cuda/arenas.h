#pragma once

#include <cstring>
#include <optional>
#include <unordered_set>

#include "components/cuda/virtual_memory.h"
#include "components/tl/cuda/device.h"
#include "components/tl/cuda/postbox.h"
#include "components/tl/cuda/way.h"
#include "core/team.h"

namespace stretto::gpu {

// The GPU memory of a team's ranks, mapped at equal distances so that a kernel needs no table.
//
// A rank's arena is its workspace (mailbox, window and rings), followed by the slabs of its heap.
// It offers each such region to its peers, and advertises the leading ones that all of them have
// mapped. Nothing is unmapped while the team lives, so a captured graph stays valid.
class Arenas : Pinned {
 public:
  Arenas(Team& team, Device& device, Postbox& postbox, const Settings& settings, const Logger& log);

  std::byte* base() const { return range_.bytes().data(); }
  std::size_t stride() const { return stride_; }
  std::size_t workspace_bytes() const { return workspace_bytes_; }

  std::size_t rings_offset() const { return rings_offset_; }

  // Enough for a send or a receive. The peer answers with its own.
  void offer_workspace(Rank peer);
  void offer_new_regions();
  void take_offer(const Note& offer, const Descriptor& memory, bool reachable);
  void take_answer(const Note& answer);

  // Whether the two have mapped each other's workspace, once that is known. Both find the same.
  std::optional<bool> shares_with(Rank peer) const;
  std::uint64_t mapped_ranks() const { return mapped_ranks_; }

  bool all_answered() const;
  bool workspace_is_shared() const { return advertised_regions_ > 0; }

  template <class Port>
  Offer<Port> offer(const Port& port) {
    Offer<Port> offer{.port = port};
    std::memcpy(offer.words, &port, sizeof port);
    offer.needed_bytes = to_offsets(std::span(offer.words).first(Port::pointers));
    return offer;
  }
  // For a buffer in the heap.
  Way expose(const std::byte* buffer, Access access, Exposure& exposure);

  // Keeps all that peers were offered to store to out of reuse, since one may be out of step.
  void retire_offered();

 private:
  struct Region {
    std::size_t offset;
    Bytes own_mapping;
    Rank answers = 0;
    bool refused = false;
  };

  struct Contact {
    bool offered = false;
    bool accepted = false;
    bool refused = false;  // By either.
  };

  void offer_region(Bytes own_mapping, const Descriptor& memory);
  bool map_for_peer(const Note& offer, const Descriptor& memory);
  void advertise();
  // Replaces addresses by their offsets. Returns how much of the arena must be advertised for them.
  std::uint64_t to_offsets(std::span<std::uint64_t> addresses);
  bool is_advertised(std::uint64_t bytes) const;
  std::optional<std::size_t> offset_of(std::uint64_t address) const;
  std::byte* own_arena() const { return base() + team_.rank() * stride_; }

  Team& team_;
  Device& device_;
  Postbox& postbox_;
  const Logger& log_;
  std::size_t rings_offset_;
  std::size_t workspace_bytes_;
  std::size_t stride_;
  AddressRange range_;
  Descriptor workspace_;
  BlockCache::Block advertised_bytes_;  // Pinned, so that copying it to the device does not wait.
  std::vector<Region> regions_;
  std::vector<Contact> contacts_;
  std::uint64_t mapped_ranks_;
  std::unordered_set<std::uint64_t> offered_;
  std::size_t advertised_regions_ = 0;
  std::size_t slabs_seen_ = 0;
};

}  // namespace stretto::gpu
