#pragma once

#include "components/tl/cuda/ipc/arenas.h"
#include "components/tl/cuda/ipc/buffer_path.h"
#include "components/tl/cuda/ipc/handle_exchange.h"
#include "components/tl/cuda/runtime/device.h"

namespace stretto::gpu {

// A fixed-size cache of this rank's cudaMalloc allocations that its peers have opened with CUDA
// IPC.
//
// The owner alone decides what is mapped, and no rank waits: a call uses the window until every
// peer has replied with its address for the allocation. Entries are keyed by CUDA's buffer id,
// since a later allocation may get the same address.
class ExportedBuffers : NonMovable {
 public:
  ExportedBuffers(Team& team, Device& device, Arenas& arenas, IpcHandleExchange& ipc,
                  std::size_t capacity, const Logger& log);

  // A `completion_id` of zero stands for a graph, and keeps the mapping until the memory is freed.
  // Nullopt means that no kernel uses the buffer yet.
  BufferPath map_to_peers(ConstBytes buffer, std::optional<std::uint64_t> completion_id,
                          std::uint64_t completion_counter, PeerMapping& mapping);
  void handle_message(const IpcMessage& reply);
  // Asks peers to close memory that the program has freed, since their mappings keep it allocated.
  // Without `checks_all` it checks only one allocation, to save time.
  void progress(std::uint64_t completion_counter, bool checks_all);
  bool awaits_unmapping() const;

 private:
  enum class State : std::uint8_t { unused, pending, exported, closing };

  // One allocation, and the state of its mapping on the peers.
  struct Entry {
    State state = State::unused;
    Allocation allocation{};
    std::uint32_t generation = 0;  // Of the addresses last published for this place in the cache.
    Rank pending_replies = 0;
    std::uint64_t last_completion_id = 0;
    bool in_graph = false;
    bool freed = false;
    bool refused = false;
    bool is_published = false;
    bool is_delayed = false;
  };

  Entry* find(const Allocation& allocation);
  Entry* admit(const Allocation& allocation, std::uint64_t completion_counter);
  void advance(Entry& entry, std::uint64_t completion_counter);
  bool overlaps_older(const Entry& entry) const;
  void request_open(Entry& entry);
  void request_close(Entry& entry);
  void note_address(Entry& entry, Rank rank, std::uint64_t address);
  std::uint32_t row_of(const Entry& entry) const;

  Team& team_;
  Arenas& arenas_;
  IpcHandleExchange& ipc_;
  const Logger& log_;
  std::vector<Entry> entries_;
  DeviceMemory::Allocation addresses_;  // The source of SignalPad::peer_addresses.
  std::size_t next_to_check_ = 0;
};

}  // namespace stretto::gpu
