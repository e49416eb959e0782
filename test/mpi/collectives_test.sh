#!/usr/bin/env bash
# A stock Open MPI, with Stretto preloaded, gets right results from it on each transport.
here=$(dirname "$0")
source "$here/open_mpi.sh"
require_coll_ucc

succeeds "$STRETTO_MPI/bin/mpicc" -O2 -Wall -Wextra -Werror -pthread -o "$scratch/program" \
  "$here/program.c" "$here/checked_call.c"
through_stretto=("${mpirun[@]}" -x "LD_PRELOAD=$STRETTO_PREFIX/lib/libucc.so.1"
  --mca coll_ucc_enable 1 --mca coll_ucc_priority 100)

# The program reads its own trace after each call, and fails unless TRANSPORT ran it.
run_program() { # STATUS RANKS MODE TRANSPORT [SETTING...]
  local status=$1 ranks=$2 mode=$3 transport=$4
  shift 4
  rm -f "$scratch"/trace.*
  exits "$status" env UCC_COLL_TRACE=info UCC_LOG_FILE="$scratch/trace.%p" "$@" \
    "${through_stretto[@]}" -n "$ranks" "$scratch/program" "$mode" "$transport" "$scratch/trace"
}

passes() { # RANKS MODE TRANSPORT [SETTING...]
  run_program 0 "$@"
  prints '^[0-9]+ calls were right, and [1-9][0-9]* of them were traced'
  echo "$*: $(cat "$output")"
  succeeds cat "$scratch"/trace.*
  prints_times 0 '\b(WARN|ERROR|warn|error)\b'
}

for ranks in 2 3 4; do passes "$ranks" single shm; done
passes 3 threads shm

# The proof must fail when another transport does the work, or when Open MPI does.
run_program 1 2 single ucp
prints 'was not run by tl/ucp'
run_program 1 2 single shm UCC_TLS=shm UCC_TL_SHM_TUNE=alltoallv:0
prints 'alltoallv.* was not run by tl/shm'

# However many communicators there are, each rank hears of a bad rule once.
succeeds env UCC_TL_SHM_TUNE=alltoall:@nonsense "${through_stretto[@]}" -n 3 "$scratch/program" single
prints_times 3 'alltoall:@nonsense.*pairwise'

if [[ ! -f $STRETTO_PREFIX/lib/ucc/libucc_tl_ucp.so ]]; then
  skip "tl/shm passed; tl/ucp and tl/hier need a build with UCX"
fi
for ranks in 2 3 4; do passes "$ranks" single ucp UCC_TLS=ucp; done
passes 2 threads ucp UCC_TLS=ucp

# A communicator within one node goes to tl/shm, and one with a rank on each to tl/ucp.
passes_on_nodes() { # RANKS MODE NODE_MAP
  passes "$1" "$2" '' UCC_NODE_MAP="$3"
  prints {allgather,allreduce,alltoall,alltoallv,barrier,bcast,reduce,reduce_scatter}": tl/hier"
}
passes_on_nodes 3 single 0,0,1
passes_on_nodes 4 single 0,1,1,0
passes_on_nodes 4 threads 0,0,1,1
