#pragma once

#include <stretto/channel_fifo.hpp>

#include "base/descriptor.h"

namespace stretto::proxy {

using fifo::Word;

// A rank's control block: the shared host memory that holds its command FIFO, signal counters and
// a status for each peer. Its device threads, its proxy and the other proxies of the node use it.
class ControlBlock {
 public:
  // Creates this rank's block.
  ControlBlock(Rank ranks, std::uint32_t signals, std::uint32_t depth, Word first_position);
  // Maps the block of another rank on the node, without its FIFO.
  ControlBlock(Rank ranks, std::uint32_t signals, Descriptor file);

  // Empties the FIFO, and clears every counter and status. Nobody may be using the block.
  void start_over(Word first_position);

  const Descriptor& file() const { return file_; }
  Bytes bytes() const { return mapping_.bytes(); }

  // Fills in the handle fields that point into the block, for threads that map it at `address`.
  fifo::Handle handle_at(std::byte* address) const;

  Word device_error() const { return fifo::load_sys(word(layout_.device_error)); }
  // The proxy has consumed the commands before `position`.
  void set_tail(Word position) { fifo::store_sys(word(layout_.tail), position); }
  // A `peer` equal to the team size sets the status of the FIFO itself.
  void set_status(Rank peer, ucc_status_t status);
  // The flush command at `position` has completed. The word holds the position after it.
  void set_flushed(Rank peer, Word position) {
    fifo::store_sys(word(layout_.flushed + peer), position + 1);
  }
  // Only one thread delivers the signals that come from one rank.
  void add_signal(Rank from, std::uint32_t index, Word amount);

  // Another rank's proxy touches this rank's registered regions only between `begin_access` and
  // `end_access`. Once its access is revoked and it is no longer accessing, the regions are safe to
  // reuse.
  bool begin_access(Rank peer);
  void end_access(Rank peer);
  void revoke_access(Rank peer);
  bool is_revoked(Rank peer) const;
  bool is_accessing(Rank peer) const;

 private:
  // Offsets in words, and the size in bytes. Parts with different writers are on different cache
  // lines.
  struct Layout {
    Layout(Rank ranks, std::uint32_t signals, std::uint32_t depth);

    std::size_t device_error, tail, status, revoked, flushed, accessing, arrived, slots;
    std::size_t bytes;
  };

  Word* word(std::size_t index) const { return reinterpret_cast<Word*>(bytes().data()) + index; }

  Rank ranks_;
  std::uint32_t signals_;
  std::uint32_t depth_ = 0;
  Layout layout_;
  Descriptor file_;
  Mapping mapping_;
};

}  // namespace stretto::proxy
