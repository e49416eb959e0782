#pragma once

#include <optional>

#include "component/team.h"
#include "components/cuda/wrappers.h"

namespace stretto::gpu {

// The state of a stream capture in progress.
struct Capture {
  unsigned long long id;
  cudaGraph_t graph;
  cudaGraphNode_t last_node;  // Null unless the stream's next work has exactly one dependency.
};

std::optional<Capture> capture_of(cudaStream_t stream);

// Serialises work across streams with events. Eager work and each capture are ordered separately.
// In each method, `capture` is the capture in progress on `stream`.
class StreamOrder {
 public:
  void before_work(cudaStream_t stream, const std::optional<Capture>& capture) const;
  // Outside a capture it records `done`, if given, which must not be destroyed before this object.
  void after_work(cudaStream_t stream, const std::optional<Capture>& capture,
                  cudaEvent_t done = nullptr);
  void await_latest() const;

 private:
  // The most recent work, and the event recorded after it.
  struct Latest {
    unsigned long long capture = 0;
    cudaStream_t stream = nullptr;
    cudaEvent_t event = nullptr;
    Event own_event;
  };

  Latest eager_;
  Latest captured_;
};

// Keeps a team's collectives in order where several transports share them. Use it inside the
// team's context.
class SharedOrder : NonMovable {
 public:
  SharedOrder(Team& team, const StreamOrder& own);
  ~SharedOrder();

  // Makes `stream` wait for the latest work of the team's other transports.
  void follow_others(cudaStream_t stream) const;

 private:
  std::vector<const void*>& orders_;
  const StreamOrder& own_;
};

}  // namespace stretto::gpu
