// Dispatch and combine move rows in rounds, each for the same range of tokens on every rank. A
// round has one message for each pair of ranks, so scratch stays small and warm at any batch size.
#pragma once

#include <iterator>

#include "algorithms/ep/manifest.h"

namespace stretto::ep {

// A channel's other ranks, starting after this one so that ranks start on different peers.
class Others {
 public:
  explicit Others(const Channel& channel) : me_(channel.rank()), size_(channel.size()) {}

  Others begin() const { return *this; }
  std::default_sentinel_t end() const { return {}; }
  bool operator==(std::default_sentinel_t /*end*/) const { return distance_ == size_; }
  void operator++() { ++distance_; }
  Rank operator*() const { return (me_ + distance_) % size_; }

 private:
  Rank me_;
  Rank size_;
  Rank distance_ = 1;
};

// A record is what travels for one entry of a manifest.
class Rounds {
 public:
  Rounds(Channel& channel, std::size_t record_bytes, std::size_t token_bound)
      : channel_(channel),
        record_bytes_(record_bytes),
        step_(std::max<std::size_t>(1, channel.piece_bytes() / record_bytes)),
        token_bound_(token_bound),
        inboxes_(channel.scratch_array<const std::byte*>(channel.size())) {}

  std::size_t record_bytes() const { return record_bytes_; }
  std::size_t most_tokens() const { return std::min(step_, token_bound_); }

  // An upper bound on a manifest's entries in one round.
  std::size_t most_entries(const Manifest& manifest) const {
    std::size_t total = 0;
    for (Rank peer = 0; peer < manifest.peers(); ++peer) {
      total += std::min(step_, manifest.entries(peer).size());
    }
    return total;
  }

  // Makes room for the records that a round sends.
  void reserve(std::size_t records) { outgoing_ = channel_.scratch(records * record_bytes_); }

  // Starts the next round, if there is one. The last round's transfers must have ended.
  bool next() {
    tokens_ = {tokens_.end, tokens_.end + step_};
    used_ = taken_ = 0;
    return is_first() || tokens_.first < token_bound_;
  }

  Range tokens() const { return tokens_; }
  Range entries(const Manifest& manifest, Rank peer) const {
    return manifest.entries(peer, tokens_);
  }

  // Room for one record, directly after the last.
  std::byte* add_record() { return &outgoing_[std::exchange(used_, used_ + record_bytes_)]; }

  // The records added since the last call.
  ConstBytes take_records() {
    const std::size_t first = std::exchange(taken_, used_);
    return outgoing_.subspan(first, used_ - first);
  }

  // In the first round even an empty message goes, so that all ranks notice one that made a
  // different call.
  void send(Rank peer) {
    const ConstBytes records = take_records();
    if (is_first() || !records.empty()) {
      channel_.send(peer, records);
    }
  }
  void borrow(Rank peer, std::size_t records, Rank inbox) {
    if (records != 0) {
      channel_.borrow(peer, records * record_bytes_, inboxes_[inbox]);
    } else if (is_first()) {
      channel_.receive(peer, {});
    }
  }

  // The records that `borrow` asked for, once the channel's arrivals are in.
  const std::byte* inbox(Rank number) const { return inboxes_[number]; }

 private:
  bool is_first() const { return tokens_.first == 0; }

  Channel& channel_;
  std::size_t record_bytes_;
  std::size_t step_;
  std::size_t token_bound_;
  std::span<const std::byte*> inboxes_;
  Range tokens_;
  Bytes outgoing_;
  std::size_t used_ = 0;
  std::size_t taken_ = 0;
};

}  // namespace stretto::ep
