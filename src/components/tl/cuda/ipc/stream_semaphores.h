#pragma once

#include <deque>
#include <optional>

#include "base/descriptor.h"
#include "component/team.h"
#include "components/cuda/wrappers.h"

namespace stretto::gpu {

// Semaphores on which the streams of a team's ranks wait for each other, without a kernel.
//
// A stream's wait has no timeout and no abort flag. So the semaphores are in host memory that all
// ranks share, where the CPU sees which rank is late, and can release any wait.
class StreamSemaphores : NonMovable {
 public:
  // The semaphores that one rank signals to another. Their high bits hold a call's sequence number.
  struct alignas(cache_line) PairSemaphores {
    // The low bits hold a signature and its complement. Streams can wait only for "at least", and
    // both of these waits pass only if the signatures are equal, or the sender is a call ahead.
    std::uint64_t handshake;
    std::uint64_t complement;
    // The low bits count rounds: in `filled` those that the sender has copied to its window, and in
    // `emptied` those that it has copied out of the other rank's window.
    std::uint64_t filled;
    std::uint64_t emptied;
  };
  static constexpr unsigned low_bits = 24;
  static constexpr std::uint64_t low_mask = (1U << low_bits) - 1;

  static std::size_t bytes_for(Rank ranks) { return (ranks * ranks + 1) * sizeof(PairSemaphores); }

  StreamSemaphores(const Team& team, const Descriptor& file);
  ~StreamSemaphores() { cudaHostUnregister(mapping_.bytes().data()); }

  // A rank's semaphores to itself record which call its stream has begun (`handshake`), and which
  // it has completed (`emptied`).
  PairSemaphores& between(Rank from, Rank to) const { return first()[to * team_.size() + from]; }
  CUdeviceptr device_address(const std::uint64_t& semaphore) const;

  // Returns the next call's sequence number, in the high bits.
  std::uint64_t begin_call(double timeout_seconds);

  bool has_pending_calls() const { return ended_calls() != calls_; }
  // Releases all waits of this rank's stream. Peers may overwrite the values, so call this
  // repeatedly until the stream has passed its waits.
  void release() const;
  std::optional<Error> failure() const;
  std::optional<Rank> first_awaited() const;

 private:
  PairSemaphores* first() const {
    return reinterpret_cast<PairSemaphores*>(mapping_.bytes().data());
  }
  // Holds an AbortRecord. A rank whose waits were released may have overwritten its window.
  std::uint64_t& first_abort() const { return first()[team_.size() * team_.size()].handshake; }
  std::uint64_t pending_call() const;
  std::uint64_t ended_calls() const;

  const Team& team_;
  Mapping mapping_;
  std::byte* on_device_ = nullptr;
  std::uint64_t calls_ = 0;      // The sequence number of the latest call.
  std::deque<double> timeouts_;  // One per call that may be incomplete, the latest first.
  mutable std::uint64_t watched_call_ = 0;
  mutable double watched_since_ = 0;
};

}  // namespace stretto::gpu
