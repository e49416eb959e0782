// The kernels that run before and after NCCL's.
#pragma once

#include <driver_types.h>

#include "base/types.h"
#include "components/cuda/reduce_spec.h"
#include "components/tl/nccl/abi.h"
#include "components/tl/nccl/packed_sum.h"

namespace stretto::nccl {

// The call that a GPU is in. It is written as one word, which is zero between calls.
struct alignas(8) CurrentCall {
  std::uint32_t number;     // Counted on the GPU, so that replays count too.
  std::uint16_t signature;  // A part of it, for comparing stalled calls.
  std::uint8_t halts;       // Whether a failure blocks the stream and ends the process.
  std::uint8_t is_open;
};

// What a communicator's GPU and its host tell each other, in pinned memory.
struct HostStatus {
  std::uint64_t current;  // A CurrentCall.
  double timeout_seconds;
  std::uint64_t completed;  // The id of the latest call that has ended, replays aside.
  std::uint32_t has_mismatch;
  std::uint32_t is_aborted;  // Set by the host before it makes NCCL's kernels give up.
};

// A communicator's state in GPU memory.
struct DeviceState {
  Signature own;
  Signature sum;
  std::uint32_t calls;
};

// The parameters of the two kernels around a call.
struct CallParams {
  DeviceState* state = nullptr;
  HostStatus* status = nullptr;
  Signature signature;
  std::uint64_t terms = 0;  // How many signatures this rank receives the sum of.
  std::uint64_t completion_id = 0;
  double timeout_seconds;
  bool halts;
  PackedSum packed = {};
};

// Lazy loading of a kernel could wait for a running kernel that is waiting for it.
cudaError_t load_kernels();

// Publishes the call to the host, and puts its signature, or all of a packed sum, where NCCL reads
// it.
cudaError_t launch_begin(const CallParams& params, cudaStream_t stream);
// Compares the signatures, and unpacks. If the call has failed and `halts`, this kernel never ends.
cudaError_t launch_end(const CallParams& params, cudaStream_t stream);

// These two are as in Operations.
cudaError_t launch_divide(Bytes values, Type type, Rank ranks, cudaStream_t stream);
cudaError_t launch_reduce(Bytes to, const std::byte* terms, std::size_t stride, Rank ranks,
                          gpu::ReduceSpec reduce_spec, cudaStream_t stream);

}  // namespace stretto::nccl
