#pragma once

#include "components/tl/cuda/device.h"
#include "components/tl/cuda/postbox.h"
#include "components/tl/cuda/way.h"

namespace stretto::gpu {

// This rank's allocations from cudaMalloc that its peers have mapped, up to a fixed number.
//
// The owner alone decides what is mapped, and nobody waits: a call does without until every peer
// has answered with its own address for the allocation. Allocations are known by CUDA's id and not
// by their address, which a later one may get again.
class Exports : NonMovable {
 public:
  Exports(Team& team, Device& device, Postbox& postbox, std::size_t capacity, const Logger& log);

  // A `ticket` of zero is a graph's, and keeps the mapping until the memory is freed. Without one,
  // no kernel uses the buffer yet.
  Way expose(ConstBytes buffer, std::optional<std::uint64_t> ticket, std::uint64_t finished_ticket,
             Exposure& exposure);
  void read(const Note& answer);
  // Has peers let go of memory that the program has freed, since they keep it alive. A thread that
  // is short of time looks at one allocation only.
  void tend(std::uint64_t finished_ticket, bool looks_at_all);
  bool awaits_unmapping() const;

 private:
  enum class State : std::uint8_t { vacant, wanted, offered, withdrawn };

  struct Entry {
    State state = State::vacant;
    Allocation allocation{};
    Rank unanswered = 0;
    std::uint64_t last_ticket = 0;
    bool in_graph = false;
    bool freed = false;
    bool refused = false;
    bool is_delayed = false;
  };

  Entry* find(const Allocation& allocation);
  Entry* admit(const Allocation& allocation, std::uint64_t finished_ticket);
  void advance(Entry& entry, std::uint64_t finished_ticket);
  bool overlaps_older(const Entry& entry) const;
  void offer(Entry& entry);
  void withdraw(Entry& entry);
  void set_address(const Entry& entry, Rank rank, std::uint64_t address);
  std::uint64_t* addresses_of(const Entry& entry) const;

  Team& team_;
  Postbox& postbox_;
  const Logger& log_;
  std::vector<Entry> entries_;
  Stager::Block addresses_;  // For each entry, one of each rank.
  std::size_t next_to_check_ = 0;
};

}  // namespace stretto::gpu
