#pragma once

#include <vector>

#include "core/call.h"
#include "core/staging/copy_queue.h"

namespace stretto {

// A second description of a collective, on the same buffers, for running it inside another task.
STRETTO_EXPORT std::unique_ptr<Call> copy_of_call(const Call& call, MemoryKind memory);

// The runs of bytes that this rank gives to a collective, and those that it gets.
std::vector<Bytes> inputs_of(const Call& call);
std::vector<Bytes> outputs_of(const Call& call);

// Pinned copies of a collective's device buffers, without the gaps between their blocks.
class BounceBuffers : NonMovable {
 public:
  // Points the buffers of `twin` at the copies. One that is in host memory stays as it is.
  BounceBuffers(Context& context, Call& twin);

  // Null if this rank has no bytes on a device.
  Copier* copier() const { return copier_; }
  std::span<const Move> to_host() const { return to_host_; }
  std::span<const Move> to_device() const { return to_device_; }

 private:
  void replace(Context& context, Buffer& buffer, Rank blocks, Op op);

  Copier* copier_ = nullptr;
  std::vector<Stager::Block> memory_;
  std::vector<Move> to_host_;
  std::vector<Move> to_device_;
};

}  // namespace stretto
