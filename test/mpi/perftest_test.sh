#!/usr/bin/env bash
# ucc_perftest runs under mpirun, and on our library even where that MPI brings a libucc of its own.
source "$(dirname "$0")/open_mpi.sh"
[[ -f $STRETTO_PREFIX/lib/ucc/libucc_perftest_mpi.so ]] || skip "needs a build --with-mpi"
perftest=$STRETTO_PREFIX/bin/ucc_perftest

succeeds "${mpirun[@]}" -n 3 env LD_DEBUG=libs LD_DEBUG_OUTPUT="$scratch/loader" \
  "$perftest" -c alltoall -b 1 -e 16k -f 128 -n 2 -w 0 -M global --check
prints '^Ranks: +3$' '^ +49152 +196608 .* tl/shm ' '^Check: 9 calls were right'
succeeds grep -hE 'calling init: .*/libucc\.so' "$scratch"/loader.*
prints_times 3 .
while read -r _ _ _ library; do
  [[ $library -ef $STRETTO_PREFIX/lib/libucc.so.1 ]] || fail "$library was loaded"
done <"$output"

exits 2 "${mpirun[@]}" -n 2 "$perftest" --np 2
prints 'leave it out under mpirun'
exits 2 "${mpirun[@]}" -n 2 "$perftest" -c bcast -r 2
prints '-r 2 is not one of the 2 ranks'
