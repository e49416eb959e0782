#include "layer/narrowing.h"

namespace stretto::mpi {

Narrower::Narrower(const Collective& call) {
  Membership member;
  if (call.comm == MPI_COMM_NULL || member.read(call.comm) != MPI_SUCCESS) {
    return;
  }
  blocks_ = call.type == UCC_COLL_TYPE_REDUCE_SCATTERV ? member.size : member.peers;
  const bool is_root = call.root == (member.is_inter ? MPI_ROOT : member.rank);
  const bool is_rooted = call.type == UCC_COLL_TYPE_GATHERV || call.type == UCC_COLL_TYPE_SCATTERV;
  const bool is_alltoall = call.type == UCC_COLL_TYPE_ALLTOALLV;
  ignored_arrays_ = (is_rooted && !is_root) || (is_alltoall && call.send.is_in_place()) ? 2 : 0;
}

}  // namespace stretto::mpi
