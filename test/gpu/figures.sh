# shellcheck shell=bash disable=SC2154
# The steps of test/gpu/run that measure. Every launch checks its results.

perftest() {
  start_mps
  attempt "$*" "$prefix/bin/ucc_perftest" -m cuda --check "$@"
}

# show FLAG...: the whole report.
show() {
  echo "== $*"
  perftest "$@" && cat "$scratch/output"
}

# measure FLAG...: one line for an expert call, with the copy rate of the same run.
measure() {
  perftest --sms "${sms:-16}" -n 51 "$@" || return
  awk -v flags="$*" '/^Copy rate/ { rate = $3 } /^Workspace/ { held = $5 / 1e6 } NF { split($0, last) }
    END { printf "%9s %9s %9s %9s %5.0f  %s\n", last[2], last[5], last[7], rate, held, flags }' \
    "$scratch/output"
}

measure_three() {
  measure "$@" -c dispatch --payload fp8
  measure "$@" -c dispatch
  measure "$@" -c combine
}

measure_heading="Median us, a rank's payload GB/s, share of the copy rate, that rate in GB/s, workspace MB"
library=(--np 8 --library-memory)

step_table() {
  echo "$measure_heading"
  measure_three "${library[@]}" --tokens 4096
  measure_three "${library[@]}" --tokens 128 --graph
  for operation in dispatch combine; do
    measure "${library[@]}" --tokens 4096 -c $operation --layout by-expert
  done
  measure_three --np 8 --tokens 4096 -w 100 # Peers map the buffers meanwhile.
  measure_three --np 8 --tokens 128 --graph
  echo "Through the window:"
  UCC_TL_CUDA_MAPPINGS=0 measure_three --np 8 --tokens 4096
}

step_alone() {
  local layout operation sms
  echo "$measure_heading"
  for sms in 16 8; do
    echo "With $sms SMs:"
    for layout in by-rank by-expert slabs; do
      for operation in dispatch combine; do
        UCC_TLS=cuda,self measure --np 1 --library-memory --tokens 4096 -c $operation --layout $layout
      done
    done
  done
}

step_variants() {
  echo "$measure_heading"
  measure_three "${library[@]}" --tokens 4096 --skew 1
  measure "${library[@]}" --tokens 4096 -c dispatch --sizing exact
  measure "${library[@]}" --tokens 4096 -c dispatch --payload cast
  measure "${library[@]}" --tokens 4096 -c dispatch --layout slabs
  measure "${library[@]}" --tokens 4096 -c combine --layout slabs
  measure "${library[@]}" --tokens 128 --graph -c dispatch --payload cast --layout slabs
  measure "${library[@]}" --tokens 128 --graph -c combine --weighted --layout slabs
}

# time_sizes FIRST LAST OPERATION FLAG...: one launch, whose sizes grow 1024-fold. They count the
# floats of the larger buffer.
time_sizes() {
  local share=8
  [[ $3 == allreduce ]] && share=1
  perftest --np 8 -b $(($1 / share)) -e $(($2 / share)) -f 1024 -c "${@:3}" || return
  awk -v kib=$(($1 / 256)) -v flags="${*:3}" \
    '/^ +[0-9].* tl\// { printf "%6d %9s  %-12s %s\n", kib, $3, $NF, flags; kib *= 1024 }' "$scratch/output"
}

step_times() {
  local short=(256 262144) long=(16777216 16777216)
  echo "KiB, mean us and the algorithm"
  for operation in allreduce alltoall allgather reduce_scatter; do
    time_sizes "${short[@]}" $operation
    time_sizes "${long[@]}" $operation
  done
  time_sizes "${short[@]}" allreduce --replay 20 -n 20
  echo "Through the window:"
  UCC_TL_CUDA_MAPPINGS=0 time_sizes "${long[@]}" allreduce
  UCC_TL_CUDA_MAPPINGS=0 time_sizes "${long[@]}" alltoall
  UCC_TL_CUDA_TUNE=alltoall:@copy_engine time_sizes "${long[@]}" alltoall
}

step_python() {
  start_mps
  attempt "calls from Python" torchrun --standalone --local-addr 127.0.0.1 --nproc-per-node 8 \
    "$(dirname "${BASH_SOURCE[0]}")/../../contrib/time_gpu.py" && cat "$scratch/output"
}

step_fused() {
  local large=(-c matmul_reduce_scatter --np 8 --rows 8192 --columns 7168 --inner 2048)
  show "${large[@]}" -n 31
  echo "With a window of 64 MiB:"
  UCC_TL_CUDA_MATMUL_WINDOW_SIZE=64M show "${large[@]}" -n 5
  show -c matmul_reduce_scatter --np 4 --rows 512 --columns 768 --inner 1024 -n 31
  show -c matmul_reduce_scatter --np 8 --rows 8191 --columns 7176 --inner 2064 -n 11
}

step_puts() {
  for nodes in 0,0 0,1; do
    UCC_NODE_MAP=$nodes show --np 2 -c channel_push
    UCC_NODE_MAP=$nodes show --np 2 -c channel_put -b 8 -e 4M -f 512k -n 3
  done
}

# internode_call NODE_MAP FLAG...: an expert call between nodes.
internode_call() {
  local commas=${1//[^,]/}
  UCX_TLS=tcp,self UCC_NODE_MAP=$1 perftest --np $((${#commas} + 1)) --sms 16 --tokens 4096 -w 1 "${@:2}"
}

measure_internode() {
  internode_call "$@" || return
  awk -v flags="$*" '/^Plain messages/ { share = $(NF - 2) } NF { median = $2 }
    END { printf "%9.0f %9s  %s\n", median / 1000, share, flags }' "$scratch/output"
}

two_nodes=0,0,0,0,1,1,1,1

step_rails() {
  for rule in cuda:inf cuda:0; do
    echo "With UCC_TL_HIER_TUNE=$rule:"
    UCC_NODE_MAP=$two_nodes UCC_TL_HIER_TUNE=$rule show -c allreduce -T --np 8 -b 256 -e 4M -f 16 -n 10 -w 3
  done
}

step_chunks() {
  start_mps
  attempt "staging in chunks" "$gtest/staged/overlap" && cat "$scratch/output"
}

step_nodes() {
  echo "Median ms, and the share of the rate of plain messages"
  for nodes in $two_nodes 0,0,0,1; do
    measure_internode "$nodes" -c dispatch -n 7
    measure_internode "$nodes" -c combine -n 7
  done
  measure_internode 0,0,1,1,2,2,3,3 -c dispatch --payload fp8 -n 3
  measure_internode 0,0,1,1,2,2,3,3 -c combine -n 3
}

loopback_bytes() { awk -F'[: ]+' '/ lo:/ { print $3 }' /proc/net/dev; }

# Set-up cancels out between two launches. Each further call comes with its plain messages.
measure_overhead() {
  local calls before grown=()
  for calls in 1 7; do
    before=$(loopback_bytes)
    internode_call $two_nodes "$@" -n $calls || return
    grown+=($(($(loopback_bytes) - before)))
  done
  awk -v each=$(((grown[1] - grown[0]) / 6)) -v flags="$*" \
    '/^Network bytes/ { printf "%8.1f%%  %s\n", 100 * (each / $5 - 2), flags }' "$scratch/output"
}

step_wire() {
  echo "Bytes on the loopback device beyond one transfer per token and node"
  measure_overhead -c dispatch --payload fp8
  measure_overhead -c combine
}
