#pragma once

#include <algorithm>
#include <atomic>
#include <utility>

#include "base/clock.h"
#include "base/types.h"

namespace stretto::shm {

// Finds out whether a peer's core shares a cache with this one, by timing a load of a line that the
// peer has just written. The topology cannot tell: unbound ranks and virtual CPUs move.
//
// Between distant cores, a ring's lines travel several times faster through memory than from cache
// to cache. Between near ones it is the other way round.
class DistanceGauge {
 public:
  bool far() const { return evidence_ > most_evidence / 2; }

  void sample(const std::atomic<std::uint64_t>& beacon) {
    const double start = now();
    const std::uint64_t value = beacon.load();
    const double loaded = now();
    const double seconds = (loaded - start) - (now() - loaded);
    // An unchanged line may have been in this core's cache all along.
    if (std::exchange(last_value_, value) != value) {
      evidence_ = std::clamp(evidence_ + (seconds > far_seconds ? 1 : -1), 0, most_evidence);
    }
  }

 private:
  static constexpr double far_seconds = 110e-9;
  static constexpr int most_evidence = 7;

  std::uint64_t last_value_ = 0;
  int evidence_ = most_evidence / 2;
};

}  // namespace stretto::shm
