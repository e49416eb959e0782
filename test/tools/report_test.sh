#!/usr/bin/env bash
# stretto-report says of each step how it ended, loses only the step that hangs, and writes a page
# that is safe to share.
source "$(dirname "$0")/expect.sh"
has_transport ucp || skip "its steps between nodes need tl/ucp"
cd "$scratch"
make_preload wrong_results
export CUDA_VISIBLE_DEVICES='' UCX_NET_DEVICES=lo
report=("$STRETTO_PREFIX/bin/stretto-report" -e 16 --calls 1)
inspect=(python3 -B "$STRETTO_SOURCE/test/tools/inspect_report.py")

succeeds env PYTHONPATH="$STRETTO_PREFIX/share/stretto" python3 -B "$STRETTO_SOURCE/test/tools/report_verdicts.py"

folder='<script>a "report'
echo 'UCC_TL_SHM_KN_RADIX=3  # a private remark' >own.conf
echo 'a log with <img src=x> and hunter2hunter2' >log
succeeds env A_TOKEN=hunter2hunter2 UCX_COPY=hunter2hunter2 NCCL_API_KEY=k3y OTHER=unrelated-value \
  UCC_CONFIG_FILE=own.conf UCC_TL_SHM_TUNE=bcast:inf \
  "${report[@]}" -n 2 -o "$folder" -s host,gpu,experts,matmul,channels,tune --include '<b>|x' 0 log
prints '^ok +every collective within a node: 13 cases right, by tl/shm$' '^skipped .* see a GPU$' \
  '^fallback every collective between nodes: 13 cases right, over tcp/lo' '^ok +combine of 128 tokens' \
  '^ok +reduce_scatter on host memory: [0-9]+ algorithms raced'
succeeds "${inspect[@]}" "$folder/report.html"
prints '<img src=x> and \[redacted\]' 'UCX_COPY=\[redacted\]' '<script>a "report' 'UCC_TL_SHM_KN_RADIX=3'
succeeds grep -q 'class="verdict fallback"' "$folder/report.html"
exits 1 grep -E 'hunter2|k3y|unrelated-value|private remark' "$folder"/report.*
succeeds cat "$folder/report.md" "$folder/ucc.conf"
prints '^\| Earlier commands \| \\<b\\>\\\|x \| ok \|' '^UCC_TL_SHM_KN_RADIX=3  # a private remark'

exits 1 "${preload[@]}" WRONG_RESULT=hang_in_gather "${report[@]}" -n 2 -o hung -s host,experts --silence 3
prints '^FAILED  every collective within a node: it hung' '^ok +dispatch of'
exits 1 pgrep -f "$scratch/[h]ung"
exits 3 "${preload[@]}" WRONG_RESULT=hang_in_gather "${report[@]}" -n 2 -o short -s host -t 3
prints '^stopped every .*: its time was up' '^stopped every .*: no time was left' '2 ran out of time'
exits 1 "${preload[@]}" WRONG_RESULT=other_reduction "${report[@]}" -n 2 -o wrong -s host
prints "^FAILED  every collective within a node: .*Stretto's allreduce of 64 bytes: wrong result"

# ucc_perftest takes the flags of every GPU step, and only then misses the GPU.
if has_transport cuda; then
  make_preload listed_gpus
  mkdir driver
  mv listed_gpus.so driver/libcuda.so.1
  exits 1 env LD_LIBRARY_PATH="$scratch/driver" "${report[@]}" -n 2 -o gpus -s gpu,experts,matmul,channels
  prints '^GPUs: .*Listed GPU 3$'
  prints_times 15 '^FAILED '
  prints_times 15 '^FAILED .* exited with 1: .*no GPU is usable'
fi

# These are the variables that srun sets. Slurm itself takes no part.
as_srun() { # RANK COMMAND...
  SLURM_JOB_ID=7 SLURM_STEP_ID=0 SLURM_STEP_NUM_TASKS=3 SLURM_STEP_TASKS_PER_NODE=3 SLURM_PROCID=$1 "${@:2}"
}
by_srun=("${report[@]}" -o srun -s sweeps) agents=()
as_srun 1 timeout 120 "${by_srun[@]}" & agents+=($!)
as_srun 2 timeout 120 "${by_srun[@]}" & agents+=($!)
as_srun 0 succeeds "${by_srun[@]}"
for agent in "${agents[@]}"; do wait "$agent" || fail "an agent failed"; done
prints '^Job: +3 ranks, started by srun' '^skipped the MPI: srun has not' '^ok +host memory: 7 cases right'
succeeds "${inspect[@]}" srun/report.html
prints '^10 plots$'
[[ -z $(compgen -G '.stretto-report-*') ]] || fail "the invitation was left behind"

if [[ -n ${STRETTO_PYTHON:-} ]]; then
  succeeds "$STRETTO_PYTHON" -m torch.distributed.run --nproc-per-node 2 --master-addr 127.0.0.1 \
    --master-port $((20000 + $$ % 10000)) --no-python "${report[@]}" -o torchrun -s host
  prints '^Job: +2 ranks, started by torchrun' '^ok +every collective within a node'
fi

exits 2 "${report[@]}" -o srun
prints 'srun is not empty'
exits 2 "${report[@]}" -s host,fast
prints "not 'fast'"
exits 2 env UCC_NODE_MAP=0,0,1 "${report[@]}" -n 2
prints 'has 3 labels, but there are 2 ranks'

from_source=("$STRETTO_SOURCE/contrib/report" -p "$STRETTO_PREFIX")
exits 1 env UCC_TLS=self "${from_source[@]}" -n 2 -e 4 -s tune -o failing
succeeds cat failing/report.md
prints '^\| Tuning \| allreduce on host memory \| FAILED'
exits 2 "${from_source[@]}" -- absent -n 2
prints "'absent' is not a program"
[[ -n ${STRETTO_PYTHON:-} ]] || skip "torchrun needs a Python with torch; all else passed"
