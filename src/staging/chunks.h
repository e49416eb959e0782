// How a long, staged collective is cut into chunks.
#pragma once

#include "component/channel.h"

namespace stretto {

// Chunk i is the same collective on piece i of the vector, or of every block. So an element's terms
// meet as they would in the whole call.
//
// The pieces follow from byte counts that the ranks share. In an alltoallv, gatherv or scatterv
// only the two ends of a block know its length. There the first chunk is a collective, and the
// later pieces go pair by pair, up to one that is not full and may be empty. A difference in length
// then always shows.
class Chunks {
 public:
  // A single chunk.
  Chunks() = default;
  Chunks(const Call& call, std::size_t chunk_bytes);

  // For a call that goes pair by pair, ranks may differ in this.
  std::size_t count() const { return count_; }

  // The chunk as a host call. Its buffers are ranges of the caller's, for BounceBuffers to replace.
  std::unique_ptr<Call> call_of(const Call& whole, std::size_t index) const;

  static bool goes_by_pairs(const Call& whole, std::size_t index) {
    return index > 0 && may_hide_kind(whole.op);
  }
  Steps exchange_by_pairs(Channel& channel, const Call& whole, const Call& chunk,
                          std::size_t index) const;

 private:
  std::size_t piece_bytes(std::size_t block_bytes) const;
  Buffer pieces_of(const Buffer& buffer, Rank blocks, std::size_t index) const;

  std::size_t count_ = 1;
  std::size_t max_count_ = 1;
  std::size_t least_piece_ = 0;
  std::size_t unit_ = 1;  // A piece is a multiple of it.
};

}  // namespace stretto
