#pragma once

#include <deque>
#include <optional>

#include "base/descriptor.h"
#include "components/tl/cuda/runtime.h"
#include "core/team.h"

namespace stretto::gpu {

// Counters through which the streams of a team's ranks wait for each other, with no kernel.
//
// A stream's wait can watch neither a deadline nor an abort flag. So the counters lie in host
// memory that all ranks share, where the CPU sees who is late, and can end any wait.
class Signboard : NonMovable {
 public:
  // What one rank tells another. The high bits of each hold the call's number.
  struct alignas(cache_line) Signs {
    // The low bits hold a signature and its complement. Streams can wait only for "at least", and
    // both of these waits pass only if the signatures are equal, or the sender is a call ahead.
    std::uint64_t greeting;
    std::uint64_t complement;
    // The low bits count rounds: that the sender has in its window, and has taken from the other's.
    std::uint64_t staged;
    std::uint64_t taken;
  };
  static constexpr unsigned low_bits = 24;
  static constexpr std::uint64_t low_mask = (1U << low_bits) - 1;

  static std::size_t bytes_for(Rank ranks) { return (ranks * ranks + 1) * sizeof(Signs); }

  Signboard(const Team& team, const Descriptor& file);
  ~Signboard() { cudaHostUnregister(mapping_.bytes().data()); }

  // A rank's signs to itself say which call its stream has begun, and in `taken` which has ended.
  Signs& signs(Rank from, Rank to) const { return first()[to * team_.size() + from]; }
  CUdeviceptr device_address(const std::uint64_t& sign) const;

  // Returns the next call's number, in the high bits.
  std::uint64_t begin_call(double patience_seconds);

  bool has_open_calls() const { return ended_calls() != calls_; }
  // Lets this rank's stream run past all its waits. Peers may write again, so call it until then.
  void release() const;
  std::optional<Error> failure() const;
  std::optional<Rank> first_awaited() const;

 private:
  Signs* first() const { return reinterpret_cast<Signs*>(mapping_.bytes().data()); }
  // The first rank that was released, and so may have spoilt its window, and whom it awaited.
  std::uint64_t& quitter() const { return first()[team_.size() * team_.size()].greeting; }
  std::uint64_t open_call() const;
  std::uint64_t ended_calls() const;

  const Team& team_;
  Mapping mapping_;
  std::byte* on_device_ = nullptr;
  std::uint64_t calls_ = 0;
  std::deque<double> patience_;  // Of every call that may not have ended, the latest first.
  mutable std::uint64_t watched_call_ = 0;
  mutable double watched_since_ = 0;
};

}  // namespace stretto::gpu
