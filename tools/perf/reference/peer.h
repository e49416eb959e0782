// Other libraries whose collectives are timed beside Stretto's.
#pragma once

#include <array>
#include <memory>
#include <string>

#include "base/types.h"
#include "select/op.h"

namespace stretto::perf {

class Job;

// Another library's communicator of the same ranks.
class Peer : NonMovable {
 public:
  static constexpr std::array operations{Op::allreduce, Op::alltoall, Op::allgather,
                                         Op::reduce_scatter, Op::bcast};

  virtual ~Peer() = default;

  // Its version, and whatever else a reader of its times must know.
  virtual std::string describe() const = 0;

  // Runs one of `operations` on floats, to its end. `count` is one rank's block, or the whole
  // vector of an allreduce or bcast. Reductions are sums, and a bcast is rank 0's, within `dst`.
  virtual void run(Op op, const float* src, float* dst, std::size_t count) = 0;
};

// Both are collective.
std::unique_ptr<Peer> make_nccl_peer(const Job& job);
std::unique_ptr<Peer> make_mpi_peer();

}  // namespace stretto::perf
