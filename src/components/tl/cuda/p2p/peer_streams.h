#pragma once

#include <vector>

#include "components/cuda/call_buffers.h"
#include "components/tl/cuda/runtime/launcher.h"

namespace stretto::gpu {

// The order of a rank's messages to one peer, or from it. They wait only for each other, since
// otherwise a ring of sends would wait for receives that are queued behind them.
struct PeerStream {
  cudaStream_t own_stream() {
    if (!stream) {
      stream = make_stream();
    }
    return stream.get();
  }

  StreamOrder order;
  Stream stream;  // For posts that name no stream.
};

// A PeerStream for each peer and direction.
class PeerStreams {
 public:
  explicit PeerStreams(Rank ranks) : streams_(2 * std::size_t{ranks}) {}

  PeerStream& peer_stream(Rank peer, bool outgoing) {
    return streams_[2 * peer + (outgoing ? 1 : 0)];
  }
  EventPool& events() { return events_; }

 private:
  EventPool events_;
  std::vector<PeerStream> streams_;
};

}  // namespace stretto::gpu
