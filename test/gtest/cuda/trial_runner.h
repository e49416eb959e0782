// Runs the host suite's checked_calls on a GPU.
#pragma once

#include "algorithms/harness/checked_call.h"
#include "cuda/rig.h"

namespace stretto::test {

enum class Posting : std::uint8_t { plain, triggered, replayed };

// Keeps a device copy of its checked_calls' buffers. A checked_call fills and checks host memory,
// and the library is given the same offsets in the copy.
class GpuTrialRunner : NonMovable {
 public:
  GpuTrialRunner(const Member& member, cudaStream_t stream, Memory memory, std::size_t bytes);

  // Makes this rank's request.
  std::unique_ptr<CheckedCall> init(const Case& test, Rank rank);
  // These copy the buffers of all checked_calls since `clear`, on the stream. The second waits for
  // it.
  void upload() const;
  void download();
  void clear() { used_ = 0; }

  // Runs and verifies one case on the whole team. Returns what ran it, such as "cuda/linear".
  std::string check(const Case& test, Posting posting);

 private:
  void move_to_device(ucc_coll_args_t& args, const Case& test) const;
  void run(CheckedCall& checked_call, Posting posting, cudaGraphExec_t graph);

  const Member& member_;
  cudaStream_t stream_;
  StreamEngine engine_;
  Memory memory_;
  std::vector<std::byte> host_;
  std::shared_ptr<void> device_;
  std::size_t used_ = 0;
};

}  // namespace stretto::test
