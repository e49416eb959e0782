// What a kernel, or a CPU thread, can do on a device channel. It needs C++17, and sm_80 or later.
//
// Any number of threads may use a channel at once, and each call is one thread's. The guarantees:
//
// 1. A call comes after those that its thread made before, and after those of threads with which it
//    has synchronised since, as by __syncthreads. A transfer sees what was written before its call.
// 2. A signal arrives after all earlier puts and signals on its channel. A thread whose wait or
//    poll has succeeded sees their data, and so do threads that then synchronise with it.
// 3. A flush returns once all earlier puts, gets and signals on its channel have taken effect.
//    Until then a put's source must not change, unless the peer has answered a later signal, and a
//    get's destination must not be read.
// 4. Nothing else is ordered: not two transfers, not a signal after a get, and not two channels.
//
// No call traps, and none waits past the channels' timeout. Once the team has failed or the peer is
// lost, every call that would wait returns the error instead, and transfers have stopped.
#ifndef STRETTO_CHANNEL_DEVICE_HPP_
#define STRETTO_CHANNEL_DEVICE_HPP_

#include <stretto/channel_fifo.hpp>

namespace stretto::device {

// A byte of one of the regions that a rank gave to stretto_channels_create.
struct Place {
  std::uint32_t region;
  std::uint64_t offset;
};

// It holds no state of its own, so make one wherever it is needed.
class Channel {
 public:
  STRETTO_CHANNEL_FUNCTION Channel(const stretto_channels_device_t& channels, std::uint32_t peer)
      : handle_(channels), peer_(peer) {}

  // These four return once the command is in the FIFO. A range that leaves its region is not
  // transferred, and fails the channels with UCC_ERR_INVALID_PARAM.
  STRETTO_CHANNEL_FUNCTION ucc_status_t put(Place to_peer, Place from, std::uint64_t bytes) const {
    return transfer(fifo::Verb::put, from, to_peer, bytes, 0);
  }
  STRETTO_CHANNEL_FUNCTION ucc_status_t get(Place to, Place from_peer, std::uint64_t bytes) const {
    return transfer(fifo::Verb::get, to, from_peer, bytes, 0);
  }
  // Adds `amount`, which is below 2^62, to the peer's count of that signal from this rank.
  STRETTO_CHANNEL_FUNCTION ucc_status_t signal(std::uint32_t index = 0,
                                               std::uint64_t amount = 1) const {
    return transfer(fifo::Verb::signal, {}, {}, amount, index);
  }
  // A put and then a signal of one, in one command.
  STRETTO_CHANNEL_FUNCTION ucc_status_t put_with_signal(Place to_peer, Place from,
                                                        std::uint64_t bytes,
                                                        std::uint32_t index = 0) const {
    return transfer(fifo::Verb::put_with_signal, from, to_peer, bytes, index);
  }

  // Consumes the next `amount` of that signal from the peer. What has been consumed is kept with
  // the channels, so a replayed graph waits for new signals.
  STRETTO_CHANNEL_FUNCTION ucc_status_t wait(std::uint32_t index = 0,
                                             std::uint64_t amount = 1) const {
    if (!accepts(index, amount)) {
      return UCC_ERR_INVALID_PARAM;
    }
    const fifo::Word total = fifo::add_near(taken(index), amount) + amount;
    return fifo::await(handle_, peer_, fifo::Complaint::no_signal,
                       [&] { return fifo::has_reached(fifo::load_far(arrived(index)), total); });
  }

  // The same if it need not wait. Otherwise it consumes nothing, and returns UCC_INPROGRESS.
  STRETTO_CHANNEL_FUNCTION ucc_status_t poll(std::uint32_t index = 0,
                                             std::uint64_t amount = 1) const {
    if (!accepts(index, amount)) {
      return UCC_ERR_INVALID_PARAM;
    }
    const ucc_status_t health = status();
    for (;;) {
      const fifo::Word before = fifo::load_near(taken(index));
      if (!fifo::has_reached(fifo::load_far(arrived(index)), before + amount)) {
        return health == UCC_OK ? UCC_INPROGRESS : health;
      }
      if (fifo::replace_near(taken(index), before, before + amount)) {
        return UCC_OK;
      }
    }
  }

  STRETTO_CHANNEL_FUNCTION ucc_status_t flush() const {
    if (!accepts(0)) {
      return UCC_ERR_INVALID_PARAM;
    }
    fifo::Word position = 0;
    const fifo::Command command{fifo::Verb::flush, peer_, 0, 0, 0, 0, 0, 0};
    if (const ucc_status_t pushed = fifo::push(handle_, command, position); pushed != UCC_OK) {
      return pushed;
    }
    return fifo::await(handle_, peer_, fifo::Complaint::no_flush, [&] {
      return fifo::has_reached(fifo::load_far(handle_.flushed + peer_), position + 1);
    });
  }

  // The sum of all that has arrived of that signal, consumed or not. It orders as a wait does.
  STRETTO_CHANNEL_FUNCTION std::uint64_t signal_total(std::uint32_t index = 0) const {
    return accepts(index) ? fifo::load_far(arrived(index)) : 0;
  }

  // UCC_OK, or why the channel has ended.
  STRETTO_CHANNEL_FUNCTION ucc_status_t status() const {
    return accepts(0) ? fifo::load_status(handle_.status + peer_) : UCC_ERR_INVALID_PARAM;
  }

 private:
  STRETTO_CHANNEL_FUNCTION bool accepts(std::uint32_t index, std::uint64_t amount = 0) const {
    if (peer_ >= handle_.ranks) {
      fifo::complain(handle_, fifo::Complaint::bad_peer, peer_);
    } else if (index >= handle_.signals) {
      fifo::complain(handle_, fifo::Complaint::bad_signal, index);
    } else if (amount >> 62 != 0) {
      fifo::complain(handle_, fifo::Complaint::bad_amount, index);
    } else {
      return true;
    }
    return false;
  }

  STRETTO_CHANNEL_FUNCTION ucc_status_t transfer(fifo::Verb verb, Place own, Place peers,
                                                 std::uint64_t amount, std::uint32_t index) const {
    const fifo::Command command{verb,         peer_,      index,        own.region,
                                peers.region, own.offset, peers.offset, amount};
    fifo::Word position = 0;
    const bool accepted = accepts(index, verb == fifo::Verb::signal ? amount : 0);
    return accepted ? fifo::push(handle_, command, position) : UCC_ERR_INVALID_PARAM;
  }

  STRETTO_CHANNEL_FUNCTION fifo::Word* taken(std::uint32_t index) const {
    return handle_.taken + fifo::Word{peer_} * handle_.signals + index;
  }
  STRETTO_CHANNEL_FUNCTION const fifo::Word* arrived(std::uint32_t index) const {
    return handle_.arrived + fifo::Word{peer_} * handle_.signals + index;
  }

  stretto_channels_device_t handle_;
  std::uint32_t peer_;
};

}  // namespace stretto::device

#endif
