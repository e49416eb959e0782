#pragma once

#include <stretto/channel_fifo.hpp>

#include "base/descriptor.h"

namespace stretto::proxy {

using fifo::Word;

// The host memory that a rank's threads, its proxy and the proxies of its node share.
class Board {
 public:
  // A new one.
  Board(Rank ranks, std::uint32_t signals, std::uint32_t depth, Word first_position);
  // That of another rank of the node, without its FIFO.
  Board(Rank ranks, std::uint32_t signals, Descriptor file);

  const Descriptor& file() const { return file_; }
  Bytes bytes() const { return mapping_.bytes(); }

  // A handle's fields that describe the board, for threads that see it at `address`.
  fifo::Handle handle_at(std::byte* address) const;

  Word complaint() const { return fifo::load_far(word(layout_.complaint)); }
  void set_tail(Word position) { fifo::store_far(word(layout_.tail), position); }
  // The team's size stands for the FIFO.
  void set_status(Rank peer, ucc_status_t status);
  void set_flushed(Rank peer, Word position) {
    fifo::store_far(word(layout_.flushed + peer), position + 1);
  }
  // Only one thread delivers the signals of a rank.
  void add_signal(Rank from, std::uint32_t index, Word amount);

  // A neighbour's proxy copies to and from the owner's regions only during a visit. So once it is
  // barred, and its visit has ended, it leaves them alone.
  bool begin_visit(Rank visitor);
  void end_visit(Rank visitor);
  void bar(Rank visitor);
  bool is_barred(Rank visitor) const;
  bool is_visiting(Rank visitor) const;

 private:
  // In words. Parts with different writers lie on different cache lines.
  struct Layout {
    Layout(Rank ranks, std::uint32_t signals, std::uint32_t depth);

    std::size_t complaint, tail, status, barred, flushed, visiting, arrived, slots;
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
