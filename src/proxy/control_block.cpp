#include "proxy/control_block.h"

#include <unistd.h>

#include <algorithm>
#include <atomic>

namespace stretto::proxy {

ControlBlock::Layout::Layout(Rank ranks, std::uint32_t signals, std::uint32_t depth) {
  constexpr std::size_t words_per_gpu_line = 16;
  std::size_t end = 0;
  const auto take = [&end](std::size_t words) {
    return std::exchange(end, end + round_up(words, words_per_gpu_line));
  };
  device_error = take(1);
  tail = take(1);
  status = take(ranks + 1);
  revoked = take(ranks);
  flushed = take(ranks);
  accessing = take(ranks);
  arrived = take(std::size_t{ranks} * signals);
  slots = take(std::size_t{depth} * fifo::slot_words);
  bytes = round_up(end * sizeof(Word), getpagesize());
}

ControlBlock::ControlBlock(Rank ranks, std::uint32_t signals, std::uint32_t depth,
                           Word first_position)
    : ranks_(ranks),
      signals_(signals),
      depth_(depth),
      layout_(ranks, signals, depth),
      file_(Descriptor::anonymous_file("stretto-channels", layout_.bytes)),
      mapping_(file_, 0, layout_.bytes) {
  start_over(first_position);
}

void ControlBlock::start_over(Word first_position) {
  std::ranges::fill(bytes(), std::byte{0});
  fifo::clear_slots(handle_at(bytes().data()), first_position);
  set_tail(first_position);
  for (Rank peer = 0; peer < ranks_; ++peer) {
    set_flushed(peer, first_position - 1);
  }
}

ControlBlock::ControlBlock(Rank ranks, std::uint32_t signals, Descriptor file)
    : ranks_(ranks),
      signals_(signals),
      layout_(ranks, signals, depth_),
      file_(std::move(file)),
      mapping_(file_, 0, layout_.bytes) {}

fifo::Handle ControlBlock::handle_at(std::byte* address) const {
  Word* const words = reinterpret_cast<Word*>(address);
  return {.slots = words + layout_.slots,
          .device_error = words + layout_.device_error,
          .tail = words + layout_.tail,
          .status = words + layout_.status,
          .flushed = words + layout_.flushed,
          .arrived = words + layout_.arrived,
          .depth = depth_,
          .ranks = ranks_,
          .signals = signals_};
}

void ControlBlock::set_status(Rank peer, ucc_status_t status) {
  fifo::store_sys(word(layout_.status + peer), static_cast<Word>(std::int64_t{status}));
}

void ControlBlock::add_signal(Rank from, std::uint32_t index, Word amount) {
  Word* const total = word(layout_.arrived + std::size_t{from} * signals_ + index);
  fifo::store_sys(total, fifo::load_sys(total) + amount);
}

// Each side stores its own word and then loads the other's, so these are sequentially consistent.
bool ControlBlock::begin_access(Rank peer) {
  std::atomic_ref(*word(layout_.accessing + peer)).store(1);
  if (is_revoked(peer)) {
    end_access(peer);
    return false;
  }
  return true;
}

void ControlBlock::end_access(Rank peer) {
  std::atomic_ref(*word(layout_.accessing + peer)).store(0);
}

void ControlBlock::revoke_access(Rank peer) {
  std::atomic_ref(*word(layout_.revoked + peer)).store(1);
}

bool ControlBlock::is_revoked(Rank peer) const {
  return std::atomic_ref(*word(layout_.revoked + peer)).load() != 0;
}

bool ControlBlock::is_accessing(Rank peer) const {
  return std::atomic_ref(*word(layout_.accessing + peer)).load() != 0;
}

}  // namespace stretto::proxy
