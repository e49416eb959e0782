#include "staging/chunks.h"

#include <algorithm>
#include <numeric>

#include "memory/copy.h"
#include "staging/bounce_buffers.h"

namespace stretto {
namespace {

// A post enqueues all of a call's copies before its first chunk can run, so they must fit the
// stream's queue. CUDA's holds about 1000 operations, and other work needs room too.
constexpr std::size_t max_stream_operations = 256;

// Shorter messages would waste a network.
constexpr std::size_t least_message_bytes = 256 * kib;

constexpr std::size_t alignment = 64;

std::size_t longest_block(const Buffer& buffer, Rank blocks) {
  std::size_t longest = blocks == 0 ? buffer.size() : 0;
  for (Rank rank = 0; rank < blocks; ++rank) {
    longest = std::max(longest, buffer.block(rank).size());
  }
  return longest;
}

}  // namespace

Chunks::Chunks(const Call& call, std::size_t chunk_bytes) {
  const std::size_t sources = std::max(source_blocks(call), 1U);
  const std::size_t results = std::max(result_blocks(call), 1U);
  const std::size_t longest = std::max(longest_block(call.src, source_blocks(call)),
                                       longest_block(call.dst, result_blocks(call)));
  least_piece_ = std::max(chunk_bytes / std::max(sources, results),
                          std::min(chunk_bytes, least_message_bytes));
  // A chunk takes a wait and a signal, besides its copies.
  const bool copies_rows = !has_counts_per_rank(call.op) && longest <= Rows::longest_pitch;
  max_count_ = max_stream_operations / (2 + (copies_rows ? 2 : sources + results));
  if (longest < least_piece_ || max_count_ < 2) {
    return;
  }
  // Only a reduction's datatype is the same on all ranks.
  unit_ = reduces(call.op) ? std::lcm(alignment, call.reduction.element_bytes()) : alignment;
  if (!may_hide_kind(call.op)) {
    least_piece_ = piece_bytes(longest);
    count_ = divide_up(longest, least_piece_);
    return;
  }
  for (Rank peer = 0; peer < call.group.size; ++peer) {
    for (const std::size_t bytes : {bytes_to(call, peer), bytes_from(call, peer)}) {
      count_ = std::max(count_, bytes / piece_bytes(bytes) + 1);
    }
  }
}

std::size_t Chunks::piece_bytes(std::size_t block_bytes) const {
  return round_up(std::max(least_piece_, divide_up(block_bytes, max_count_)), unit_);
}

Buffer Chunks::pieces_of(const Buffer& buffer, Rank blocks, std::size_t index) const {
  const auto piece_of = [&](Bytes block) {
    const std::size_t bytes = piece_bytes(block.size());
    const Bytes rest = block.subspan(std::min(index * bytes, block.size()));
    return rest.first(std::min(bytes, rest.size()));
  };
  if (blocks == 0) {
    return Buffer(piece_of(buffer.whole()));
  }
  PooledArray<Bytes> pieces(blocks);
  for (Rank rank = 0; rank < blocks; ++rank) {
    pieces[rank] = piece_of(buffer.block(rank));
  }
  return Buffer(std::move(pieces));
}

// It keeps the whole call's agreed size, so that all chunks get the whole call's algorithm.
std::unique_ptr<Call> Chunks::call_of(const Call& whole, std::size_t index) const {
  std::unique_ptr<Call> chunk = copy_of_call(whole, MemoryKind::host);
  if (count_ > 1) {
    chunk->src = pieces_of(whole.src, source_blocks(whole), index);
    chunk->dst = pieces_of(whole.dst, result_blocks(whole), index);
  }
  return chunk;
}

Steps Chunks::exchange_by_pairs(Channel& channel, const Call& whole, const Call& chunk,
                                std::size_t index) const {
  const auto goes_on = [&](std::size_t bytes) { return index * piece_bytes(bytes) <= bytes; };
  const auto block_of = [](const Buffer& buffer, Rank blocks, Rank peer) {
    return blocks == 0 ? buffer.whole() : buffer.block(peer);
  };
  for (Rank distance = 0; distance < channel.size(); ++distance) {
    const Rank peer = (channel.rank() + distance) % channel.size();
    Bytes sent = block_of(chunk.src, source_blocks(chunk), peer);
    const Bytes room = block_of(chunk.dst, result_blocks(chunk), peer);
    if (distance == 0) {
      copy(room, sent.first(goes_on(bytes_to(whole, peer)) ? sent.size() : 0));
      continue;
    }
    if (goes_on(bytes_to(whole, peer))) {
      if (chunk.in_place && chunk.op == Op::alltoallv) {
        sent = channel.scratch(room.size());
        copy(sent, room);
      }
      channel.send(peer, sent);
    }
    if (goes_on(bytes_from(whole, peer))) {
      channel.receive(peer, room);
    }
  }
  co_await channel.wait();
}

}  // namespace stretto
