// Dispatch and combine move rows in rounds, each for the same range of tokens on every rank. A
// round is only a few messages long, so scratch stays small and warm at any batch size.
#pragma once

#include <iterator>

#include "algorithms/ep/manifest.h"

namespace stretto::ep {

// What travels for one entry of a manifest.
struct Record {
  const std::byte* row;
  const std::byte* tail;  // Its scales and weights.
};

// Narrow rows share a message. A wide one has its own, which saves a copy, and which a peer can
// read in place if it lies in the library's memory. Tails always share one.
class Rounds {
 public:
  Rounds(Channel& channel, std::size_t row_bytes, std::size_t tail_bytes, std::size_t token_bound);

  std::size_t most_tokens() const { return std::min(step_, token_bound_); }
  // An upper bound on a manifest's entries in one round.
  std::size_t most_entries(const Manifest& manifest) const;
  // Makes room for the records that a round sends.
  void reserve(std::size_t records);

  // Starts the next round, if there is one. The last round's transfers must have ended.
  bool next();
  Range tokens() const { return tokens_; }
  Range entries(const Manifest& manifest, Rank peer) const {
    return manifest.entries(peer, tokens_);
  }

  // Where the next record's row may be built.
  std::byte* spare_row() const { return rows_ + added_ * row_bytes_; }
  // Adds a record for `peer`, and returns where to put its tail. `row` must outlast the round.
  std::byte* add(Rank peer, const std::byte* row);
  // Ends the records for `peer`. Those for this rank go to its own inbox.
  void send(Rank peer);

  void borrow(Rank peer, std::size_t records, Rank inbox);
  // It holds from the channel's `arrivals` until its next use.
  Record record(Rank inbox, std::size_t number) const {
    return {wide_ ? row_view(inbox, number) : row_view(inbox, 0) + number * row_bytes_,
            tail_bytes_ == 0 ? nullptr : tail_views_[inbox] + number * tail_bytes_};
  }

 private:
  bool is_first() const { return tokens_.first == 0; }
  const std::byte*& row_view(Rank inbox, std::size_t number) const {
    return row_views_[number * channel_.size() + inbox];
  }

  Channel& channel_;
  std::size_t row_bytes_;
  std::size_t tail_bytes_;
  bool wide_;
  std::size_t step_;
  std::size_t token_bound_;
  std::span<const std::byte*> row_views_;
  std::span<const std::byte*> tail_views_;
  std::byte* rows_ = nullptr;
  std::byte* tails_ = nullptr;
  Range tokens_;
  std::size_t added_ = 0;
  std::size_t sent_ = 0;
};

}  // namespace stretto::ep
