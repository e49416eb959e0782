#pragma once

#include "algorithms/patterns/circles.h"
#include "core/channel.h"

namespace stretto {

// The operands of one fold after another, in a fixed order. A peer's is read where the wire has it.
class Terms {
 public:
  // The views are in scratch, since the wire may move a loan after the algorithm was unwound.
  Terms(Channel& channel, const Reduction& reduction, std::size_t most)
      : channel_(channel),
        reduction_(reduction),
        views_(channel.scratch_array<const std::byte*>(most).data()) {}

  void add(ConstBytes own) { views_[count_++] = own.data(); }
  void borrow(Rank from, std::size_t bytes) { channel_.borrow(from, bytes, views_[count_++]); }

  // One term from each member, in order of place, so that all of them would get the same bits.
  void collect(const Circle& circle, ConstBytes own) {
    for (Rank place = 0; place < circle.size; ++place) {
      if (place == circle.place) {
        add(own);
      } else {
        borrow(circle[place], own.size());
      }
    }
  }

  // Call it after Channel::arrivals. It ends all of the channel's loans, and starts the next list.
  void reduce(Bytes out, bool completes_result) {
    reduce_keeping_loans(out, completes_result);
    channel_.end_loans();
  }

  void reduce_keeping_loans(Bytes out, bool completes_result) {
    const std::span<const std::byte* const> terms(views_, std::exchange(count_, 0));
    if (out.empty()) {
      return;
    }
    if (completes_result) {
      reduction_.reduce_last(out, terms, channel_.size());
    } else {
      reduction_.reduce(out, terms);
    }
  }

 private:
  Channel& channel_;
  const Reduction& reduction_;
  const std::byte** views_;
  std::size_t count_ = 0;
};

}  // namespace stretto
