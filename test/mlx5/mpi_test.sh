#!/usr/bin/env bash
# A stock Open MPI gets right alltoalls from tl/mlx5 on model NICs, through its own rdma-core.
here=$(dirname "$0")
source "$here/../mpi/open_mpi.sh"
source "$here/model.sh"
require_coll_ucc
succeeds "$STRETTO_MPI/bin/mpicc" -O1 -Wall -Wextra -Werror -o "$scratch/alltoall" "$here/alltoall.c"

# libmlx5 must be of one release with the libibverbs that Open MPI loads.
libraries=$STRETTO_PREFIX/lib/libucc.so.1
if [[ -f $STRETTO_MPI/lib/libmlx5.so.1 ]]; then libraries+=:$STRETTO_MPI/lib/libmlx5.so.1; fi

seed=1000000 # Not those of perftest_test.sh.
while read -r nodes node_ranks connection; do
  use_case "$nodes" "$node_ranks" "$connection"
  rm -f "$scratch"/trace.*
  succeeds env UCC_COLL_TRACE=info UCC_LOG_FILE="$scratch/trace.%p" \
    LD_PRELOAD="$libraries" "$nic_model" "${shape[@]}" -- \
    "${mpirun[@]}" --mca coll_ucc_enable 1 --mca coll_ucc_priority 100 --mca coll_ucc_cts alltoall,ialltoall \
    -n "$ranks" "$scratch/alltoall"
  prints_times "$ranks" '^24 alltoalls were right$'
  transposed=15
  if [[ $node_ranks == 1 ]]; then transposed=0; fi
  model_ran "$nodes" "$node_ranks" "$connection" "$transposed"

  # Open MPI falls back in silence, so count who did the work.
  succeeds cat "$scratch"/trace.*
  prints_times $((ranks * transposed)) 'alltoall: tl/mlx5 transpose'
  prints_times $((ranks * (24 - transposed))) 'alltoall: tl/mlx5 key_to_key'
done < <(cases)
