#pragma once

#include <vector>

#include "components/tl/cuda/launcher.h"
#include "core/call.h"

namespace stretto::gpu {

// A rank's messages to one peer, or from it, follow each other. They wait for nothing else, or a
// ring of sends would wait for receives that come behind them.
struct Direction {
  cudaStream_t own_stream() {
    if (!stream) {
      stream = make_stream();
    }
    return stream.get();
  }

  Succession succession;
  Stream stream;  // For plain posts.
};

inline Rank other_of_pair(const Group& pair) { return pair.team_rank(1 - pair.rank); }

class Pairs {
 public:
  explicit Pairs(Rank ranks) : directions_(2 * std::size_t{ranks}) {}

  Direction& direction(Rank peer, bool outgoing) {
    return directions_[2 * peer + (outgoing ? 1 : 0)];
  }
  EventPool& events() { return events_; }

 private:
  EventPool events_;
  std::vector<Direction> directions_;
};

}  // namespace stretto::gpu
