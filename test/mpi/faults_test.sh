#!/usr/bin/env bash
# Open MPI would hide a failure in flight, so by default it ends the process.
here=$(dirname "$0")
source "$here/open_mpi.sh"
require_coll_ucc

succeeds "$STRETTO_MPI/bin/mpicc" -Wall -Wextra -Werror -o "$scratch/mismatch" "$here/mismatch.c"
program=("${mpirun[@]}" -x "LD_PRELOAD=$STRETTO_PREFIX/lib/libucc.so.1" --mca coll_ucc_enable 1
  --mca coll_ucc_priority 100 -n 2 "$scratch/mismatch")

for mode in blocking nonblocking; do
  exits 1 "${program[@]}" $mode
  prints 'its call differs' 'ending the process'
  prints_times 0 'went on'
done

exits 1 env UCC_CHECK=y "${program[@]}" nonblocking
prints 'rank 0 passed allreduce of size 8, float32 sum.*; rank 1 passed allreduce of size 16'

succeeds env UCC_EXIT_ON_FAILURE=n "${program[@]}" nonblocking
prints 'its call differs'
prints_times 2 'went on'

# Only rank 1's call is too long for this rule, so Open MPI runs it by itself there.
exits 1 env UCC_TLS=shm UCC_TL_SHM_TUNE=allreduce:12-inf:0 "${program[@]}" blocking
prints 'rank 1 .* refused a call that rank 0 .* waits in: no transport' 'ending the process'
prints_times 0 'went on'
