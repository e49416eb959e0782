#pragma once

#include <cstring>
#include <map>
#include <set>

#include "components/tl/cuda/arenas.h"
#include "components/tl/cuda/way.h"

namespace stretto::gpu {

// Keeps each slab of a rank's heap mapped in its arena on all peers, for as long as the slab
// exists.
//
// Slabs get serial numbers as they are offered. A rank advertises the number up to which all of
// them are mapped, and a kernel lets peers address a buffer if its slab's number is within that.
class SharedSlabs : NonMovable {
 public:
  SharedSlabs(Team& team, Device& device, Arenas& arenas, Postbox& postbox, const Logger& log);

  // Offers new slabs. Has peers unmap those that are gone, if `may_withdraw`.
  void follow_heap(bool may_withdraw = false);
  void read(const Note& note, const Descriptor& memory);
  void unmap_all_of(Rank peer);

  bool all_answered() const { return unsettled_.empty(); }
  bool awaits_unmapping() const;

  template <class Port>
  Offer<Port> offer(const Port& port) {
    Offer<Port> offer{.port = port};
    std::memcpy(offer.words, &port, sizeof port);
    offer.needed_slabs = to_offsets(std::span(offer.words).first(Port::pointers));
    return offer;
  }
  // For a buffer in the heap.
  Way expose(const std::byte* buffer, Exposure& exposure);

  // Keeps the slabs that peers know out of reuse, since a masked rank may still store to them.
  void retire_all();

 private:
  struct Region {
    Bytes own_mapping;
    std::size_t offset;
    std::uint64_t serial;
    bool is_offered = false;
    bool is_withdrawn = false;
    RankSet unanswered = 0;
    RankSet refusing = 0;
  };

  void add(std::uint32_t number);
  void send_offers();
  void withdraw_gone();
  void take_answer(const Note& answer);
  void advertise();
  RankSet living_peers() const;
  // Replaces addresses by their offsets. Returns the highest serial number of their slabs.
  std::uint64_t to_offsets(std::span<std::uint64_t> addresses);
  const Region* region_at(const std::byte* address) const;

  Team& team_;
  Heap& heap_;
  Device& device_;
  Arenas& arenas_;
  Postbox& postbox_;
  const Logger& log_;
  FreeRanges room_;
  std::map<std::uint32_t, Region> regions_;  // By the slab's number, which rises with the serial.
  std::set<std::uint32_t> unsettled_;        // Those whose offer is unsent or unanswered.
  std::set<std::uint32_t> gone_;
  std::set<std::pair<Rank, std::size_t>> mapped_;  // The peers' slabs, by owner and offset.
  std::uint64_t seen_version_ = 0;
  std::uint32_t next_number_ = 0;
  std::uint64_t serials_ = 0;
  std::uint64_t advertised_ = 0;
};

}  // namespace stretto::gpu
