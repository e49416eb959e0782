#pragma once

#include <atomic>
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

  // Exports new slabs. If `may_unmap`, asks peers to unmap those that were freed, and unmaps
  // those of masked peers.
  void sync_with_heap(bool may_unmap = false);
  void handle_message(const IpcMessage& message, const Descriptor& memory);
  void unmap_all_of(Rank peer);

  bool all_replied() const { return pending_.empty(); }
  bool awaits_unmapping() const;

  // `buffer` must be in the heap.
  BufferPath map_to_peers(const std::byte* buffer, PeerMapping& mapping);

  // For a peer that kernels no longer address once they start. Its slabs are unmapped, and this
  // rank's are not reused, since it may still store to them.
  void lose(Rank peer);
  // For an idle team: unmaps the peers' slabs, and exports this rank's anew. They keep their
  // offsets and serial numbers, which graphs hold.
  void start_over();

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
  void send_to(RankSet peers, const IpcMessage& message,
               const IpcHandleExchange::Memory& memory = {});
  void unmap_freed();
  void unmap_lost();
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
  // The masked peers whose slabs are still mapped, and whether the kernels that could address them
  // have ended. That is null until the wait for them has begun.
  std::map<Rank, std::shared_ptr<std::atomic<bool>>> lost_;
  std::uint64_t seen_version_ = 0;
  std::uint32_t next_number_ = 0;
  std::uint64_t serials_ = 0;
  std::uint64_t advertised_ = 0;
};

}  // namespace stretto::gpu
