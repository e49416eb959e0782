#!/usr/bin/env bash
# stretto-report times Stretto beside the MPI, under its mpirun or alone, and checks both.
source "$(dirname "$0")/open_mpi.sh"
[[ -f $STRETTO_PREFIX/lib/ucc/libucc_perftest_mpi.so ]] || skip "needs a build --with-mpi"
cd "$scratch"
make_preload wrong_results
export CUDA_VISIBLE_DEVICES=''
report=("$STRETTO_PREFIX/bin/stretto-report" -e 32 --calls 2)
compared='^ok +host memory: 15 cases right, by tl/shm; [0-9.]+ times as fast as MPI'

succeeds "${mpirun[@]}" -n 2 "${report[@]}" -o launched -s host,sweeps
prints '^Job: +2 ranks, started by mpirun' '^ok +every collective within a node' "$compared"
succeeds python3 -B "$STRETTO_SOURCE/test/tools/inspect_report.py" launched/report.html
prints 'beside Open MPI v' '^10 plots$'

export PATH=$STRETTO_MPI/bin:$PATH
succeeds "${report[@]}" -n 2 -o alone -s sweeps
prints "$compared"
exits 1 "${preload[@]}" WRONG_RESULT=none "${report[@]}" -n 2 -o wrong -s sweeps
prints "^FAILED  host memory: .* MPI's bcast of 8 bytes: wrong result"

mkdir bin
ln -s /bin/false bin/mpirun
succeeds env PATH="$scratch/bin:$PATH" "${report[@]}" -n 2 -o unstarted -s sweeps
prints '^skipped the MPI: the ranks formed no MPI job' '^ok +host memory: 15 cases right, by tl/shm$'

[[ -x /usr/bin/mpirun.mpich && -f $STRETTO_PREFIX/lib/ucc/libucc_perftest_mpich.so ]] ||
  skip "needs MPICH; Open MPI passed"
succeeds /usr/bin/mpirun.mpich -n 2 "${report[@]}" -o mpich -s host,sweeps
prints '^Job: +2 ranks, started by mpirun' "$compared"
succeeds grep 'MPICH Version' mpich/report.html
