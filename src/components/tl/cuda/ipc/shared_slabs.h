#pragma once

#include <map>
#include <set>

#include "components/tl/cuda/ipc/arenas.h"
#include "components/tl/cuda/ipc/buffer_path.h"

namespace stretto::gpu {

// Keeps each slab of this rank's heap mapped in its arena on all peers, for as long as the slab
// exists.
//
// Slabs get serial numbers as they are exported. A rank advertises the serial up to which all its
// slabs are mapped, and a kernel lets peers address a buffer if its slab's serial is no higher.
class SharedSlabs : NonMovable {
 public:
  SharedSlabs(Team& team, Device& device, Arenas& arenas, IpcHandleExchange& ipc,
              const Logger& log);

  // Exports new slabs. If `may_unmap`, asks peers to unmap those that were freed.
  void sync_with_heap(bool may_unmap = false);
  void handle_message(const IpcMessage& message, const Descriptor& memory);
  void unmap_all_of(Rank peer);

  bool all_replied() const { return pending_.empty(); }
  bool awaits_unmapping() const;

  // `buffer` must be in the heap.
  BufferPath map_to_peers(const std::byte* buffer, PeerMapping& mapping);

  // Keeps the exported slabs from being reused, since a masked rank may still store to them.
  void retire_all();

 private:
  // A slab's range in the arena, and the state of its mapping on the peers.
  struct Region {
    Bytes own_mapping;
    std::size_t offset;
    std::uint64_t serial;
    bool is_exported = false;
    bool is_unmapping = false;
    RankSet pending_replies = 0;
    RankSet refusing = 0;
  };

  void add(std::uint32_t number);
  void send_map_requests();
  void unmap_freed();
  void handle_reply(const IpcMessage& reply);
  void advertise();
  RankSet live_peers() const;
  const Region* region_at(const std::byte* address) const;

  Team& team_;
  Heap& heap_;
  Device& device_;
  Arenas& arenas_;
  IpcHandleExchange& ipc_;
  const Logger& log_;
  FreeRanges room_;
  std::map<std::uint32_t, Region> regions_;  // By the slab's number, which rises with the serial.
  std::set<std::uint32_t> pending_;          // Slabs whose map request is unsent or awaits replies.
  std::set<std::uint32_t> freed_;
  std::set<std::pair<Rank, std::size_t>> mapped_;  // The peers' slabs, by owner and offset.
  std::uint64_t seen_version_ = 0;
  std::uint32_t next_number_ = 0;
  std::uint64_t serials_ = 0;
  std::uint64_t advertised_ = 0;
};

}  // namespace stretto::gpu
