#!/usr/bin/env bash
# contrib/report says of each step that it passed, failed or was skipped, and keeps its output.
source "$(dirname "$0")/expect.sh"
export UCC_TLS=shm
cd "$scratch"
drawn=passed
find_matplotlib || drawn=skipped

# With this, every machine is one without a GPU.
mkdir bin
ln -s /bin/false bin/nvidia-smi
PATH=$scratch/bin:$PATH

report=("$STRETTO_SOURCE/contrib/report" -p "$STRETTO_PREFIX" -n 2 -e 4)
succeeds "${report[@]}" -o 'a report' -s machine,gpu,sweeps
succeeds cat 'a report/report.md'
prints '^\| Sweep of alltoall, host memory \| passed \|$' '^    Check: [0-9]+ calls were right' \
  '^\| Build and test suite \| skipped' '^\| GPU suites and figures \| skipped: .* no GPU' "^\| Plots \| $drawn"

exits 1 env UCC_TLS=self "${report[@]}" -o failing -s sweeps,tune
succeeds cat failing/report.md
prints '^\| Tuning of allreduce, host memory \| FAILED' '^\| Plots \| skipped: no sweep'

exits 2 "${report[@]}" -o 'a report'
prints 'a report is not empty'
exits 2 "${report[@]}" -o unlaunched -- absent -n 2
prints "'absent' is not a program"
