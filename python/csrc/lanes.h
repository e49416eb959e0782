#pragma once

#include <c10/core/Stream.h>

#include <map>
#include <memory>

#include "csrc/job.h"
#include "csrc/operation.h"

namespace stretto::python {

// The streams of a group's asynchronous CUDA operations. Collectives share one lane, and batches of
// messages another. A lone message has one for its peer and direction, so that a receive does not
// hold up the send that it is waiting for.
class Lanes {
 public:
  // Returns the stream on which to enqueue `operation`, which was made from `job`.
  c10::Stream admit(const Job& job, const std::shared_ptr<Operation>& operation);

 private:
  struct Lane {
    std::optional<c10::Stream> stream;
    std::weak_ptr<Operation> latest;
  };

  std::map<std::pair<std::uint64_t, std::int64_t>, Lane> lanes_;
};

}  // namespace stretto::python
