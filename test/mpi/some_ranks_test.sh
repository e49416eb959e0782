#!/usr/bin/env bash
# A job in which only some ranks run under stretto-run ends, and no collective gets their messages.
source "$(dirname "$0")/each_mpi.sh"

ends_with_advice() { # LAUNCHER'S_ARGUMENT...
  local status=0
  last_command="${mpirun[*]} $*"
  UCC_SETUP_TIMEOUT=300ms timeout 30 "${mpirun[@]}" "$@" >"$output" 2>&1 </dev/null || status=$?
  ((status != 0 && status != 124)) || fail "status $status from: $last_command"
  prints '^stretto-run: rank . ends the job.* UCC_SETUP_TIMEOUT.* all ranks run under stretto-run'
}

test_mpi() {
  compile first_call first_call.c
  local call program=$scratch/first_call
  for call in allreduce iallreduce ibcast dup idup create_group; do
    ends_with_advice -n 1 "$program" $call : -n 1 "$run" "$program" $call
    prints_times 0 'went on'
  done
  ends_with_advice -n 1 "$run" "$program" ibcast : -n 1 "$program" ibcast
  prints_times 0 'went on'
  ends_with_advice -n 1 "$run" "$program" none : -n 1 "$program" none

  UCC_SETUP_TIMEOUT=inf succeeds "${mpirun[@]}" -n 2 "$run" "$program" dup
  prints_times 2 'went on'
}

for_each_mpi test_mpi
