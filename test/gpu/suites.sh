# shellcheck shell=bash disable=SC2154
# The steps of test/gpu/run that check.

# suite NAME COMMAND...: a GoogleTest run, which must pass at least one test.
suite() {
  local started=$SECONDS summary
  attempt "$@" || return
  summary=$(grep -E '^\[ +(PASSED|SKIPPED) +\] [0-9]' "$scratch/output" | tr -s ' \n' ' ')
  echo "$1: $summary($((SECONDS - started)) s)"
  [[ $summary =~ PASSED\ \]\ [1-9] ]] || fail "$1 passed no test"
}

step_collectives() {
  start_mps
  suite collectives "$gtest/cuda/cuda_tests" \
    --gtest_filter='*CudaRanks*:CudaCollectives.*:CudaMessages.*:CudaMappings.*:CudaEngines.*:CudaLinks.*'
}

lost_experts='*ADeadRank*/cuda:*ADeadRank*/internode:*MaskedRanks*/cuda:*MaskedRanks*/internode'

step_tests() {
  start_mps
  suite "the transport" "$gtest/cuda/cuda_tests" --gtest_filter='CudaExperts.*:CudaSetup.*:CudaGpuDirect.*'
  suite "expert parallelism" "$gtest/ep/ep_tests" --gtest_filter="GpuRows.*:DeferredPlans.*:*/cuda-*Large*:*Offsets*:*Rejoining*:*Admission*:$lost_experts"
  UCX_TLS=tcp,self suite "experts between nodes" "$gtest/ep/ep_tests" \
    --gtest_filter="GpuNodes.*:*/internode-*Large*:*Offsets*:*Rejoining*:*Admission*:$lost_experts"
  UCC_TL_CUDA_WINDOW_SIZE=128k UCC_TL_CUDA_DIRECT_SIZE=0 UCC_TL_CUDA_MAPPINGS=0 \
    suite "in many rounds" "$gtest/ep/ep_tests" --gtest_filter='*EveryOption*/cuda'
  UCC_TL_CUDA_HOPPER=n suite "as on Ampere" "$gtest/ep/ep_tests" \
    --gtest_filter='*EveryOption*/cuda:*AnyShape*/cuda:*AFewTokens*/cuda'
}

# MPS may end all its clients when one of them dies.
step_faults() {
  stop_mps
  suite faults "$gtest/cuda/cuda_tests" --gtest_filter='CudaFailure.*:CudaFailStop.*:CudaLinkTrial.*'
  suite "faults of staged calls" "$gtest/staged/staged_tests" --gtest_filter='*EndsTheProcess*'
  UCX_TLS=tcp,self suite "faults of experts" "$gtest/ep/ep_tests" --gtest_filter="$lost_experts"
}

step_rejoin() {
  stop_mps
  STRETTO_TEST_REJOINS=50 suite rejoining "$gtest/ep/ep_tests" --gtest_filter='*Rejoining*/cuda:*ServingLoop*/shm'
  UCX_TLS=tcp,self suite "rejoining between nodes" "$gtest/ep/ep_tests" --gtest_filter='*Rejoining*/internode:*Admission*/internode'
}

step_memory() {
  start_mps
  suite memory "$gtest/cuda/cuda_tests" --gtest_filter='CudaMemory.*'
}

step_channels() {
  start_mps
  suite "device channels" "$gtest/channels/channels_tests" --gtest_filter='*/gpu_*-*FillsTheGpu*:*DeadPeer*'
  stop_mps # Under it, a copy within one GPU needs room on an SM.
  suite "beside a kernel that fills the GPU" "$gtest/channels/channels_tests" --gtest_filter='*FillsTheGpu*'
  suite "channels to a dead rank" "$gtest/channels/channels_tests" --gtest_filter='*DeadPeer*/gpu_*'
}

# Builds test/NAME.c, and sets `preload` to the start of a command that runs under it.
make_preload() { # NAME
  preload=(env LD_PRELOAD="$scratch/preload.so")
  attempt "building $1" cc -shared -fPIC -O2 -I"$prefix/include" -o "$scratch/preload.so" \
    "$(dirname "${BASH_SOURCE[0]}")/../$1.c"
}

step_exclusive() {
  start_mps
  make_preload gpu/exclusive_mode || return
  echo "left out: puts of one byte, puts to oneself and copies behind waiting kernels, which can time out in this mode"
  suite "channels in the program's context" "${preload[@]}" "$gtest/channels/channels_tests" \
    --gtest_filter='*TwoWayWithLong*/gpu_*:*Wrap*/gpu_*:*LongTransfers*/gpu_*'
  grep -q 'second context was refused' "$scratch/output" || fail "no context was refused"
}

step_nic() {
  stop_mps
  suite "tl/mlx5 on streams" "$gtest/mlx5/mlx5_tests" --gtest_filter='Mlx5Gpu.*'
}

# The clock makes the copy engines the fastest, but a rule for them would break graphs.
step_tuning() {
  start_mps
  make_preload tools/false_clock || return
  local tune=("${preload[@]}" FASTEST_TL=cuda FASTEST=copy_engine "$prefix/bin/ucc_perftest" --np 2
    -m cuda -T -c alltoall -b 2M -e 2M -n 2 --check --tune "$scratch/tuned.conf")
  attempt tuning "${tune[@]}" || return
  [[ ! -s $scratch/tuned.conf ]] || fail "tuning wrote a rule that cannot be captured"
  attempt "tuning without graphs" "${tune[@]}" --without-graphs || return
  grep -q -- -inf:@copy_engine "$scratch/tuned.conf" || fail "longer calls lack the fastest algorithm"
}

step_staged() {
  start_mps
  suite "staged collectives" "$gtest/staged/staged_tests" --gtest_filter='-*EndsTheProcess*'
}

step_nccl() {
  local folder
  folder=$(python3 -c 'import nvidia.nccl; print(nvidia.nccl.__path__[0] + "/lib")' 2>/dev/null)
  local -x LD_LIBRARY_PATH=$LD_LIBRARY_PATH${folder:+:$folder}
  start_mps
  suite "tl/nccl" "$gtest/nccl/nccl_tests" --gtest_filter='-NcclFailure.*:NcclMapping.*:NcclSignatures.*:NcclInsideANode.*'
  attempt "the cost of tl/nccl" "$gtest/nccl/overhead" && cat "$scratch/output"
  stop_mps
  suite "faults through tl/nccl" "$gtest/nccl/nccl_tests" --gtest_filter='NcclFailure.*'
}

step_matmul() {
  start_mps
  suite "fused matmul" "$gtest/matmul/matmul_tests"
}

step_mpi() {
  start_mps
  attempt "building the MPI program" mpicc -O1 -o "$scratch/gpu_buffers" \
    "$(dirname "${BASH_SOURCE[0]}")/../mpi/gpu_buffers.c" || return
  UCC_COLL_TRACE=info attempt "GPU buffers under MPI" mpirun --allow-run-as-root --oversubscribe \
    --mca pml ob1 --mca btl self,vader --mca oob_tcp_if_include lo -n 3 "$prefix/bin/stretto-run" \
    "$scratch/gpu_buffers" gpu || return
  grep -q 'allreduce: tl/cuda' "$scratch/output" || fail "no allreduce ran as a kernel"
  grep -q 'memory is staged' "$scratch/output" || fail "no call was staged"
}

step_large() {
  start_mps
  STRETTO_TEST_EP_HUGE=1 suite "large offsets" "$gtest/ep/ep_tests" --gtest_filter='*Offsets*/cuda'
  stop_mps # It serves fewer clients than this.
  STRETTO_TEST_EP_RANKS=64 suite "64 ranks" "$gtest/ep/ep_tests" --gtest_filter='*ALargeTeam*/cuda'
  # All ranks' chunks must fit on one machine.
  STRETTO_TEST_EP_RANKS=72 UCC_TL_CUDA_PARCEL_SIZE=64k UCX_TLS=tcp,self \
    suite "72 ranks between nodes" "$gtest/ep/ep_tests" --gtest_filter='*ALargeTeam*/internode'
}

step_soak() {
  start_mps
  UCC_TL_CUDA_WINDOW_SIZE=64k STRETTO_TEST_EP_ROUNDS=100000 suite soak "$gtest/ep/ep_tests" \
    --gtest_filter='*BackToBack*/cuda'
}

step_memcheck() {
  stop_mps
  # It knows only the memory that was mapped at a launch, and a waiting kernel may use later mappings.
  local -x UCC_TL_CUDA_MAPPINGS=0
  local memcheck=(compute-sanitizer --tool memcheck --target-processes all --error-exitcode 1
    --report-api-errors no)
  suite "memcheck of collectives" "${memcheck[@]}" "$gtest/cuda/cuda_tests" \
    --gtest_filter='*EveryKernelRunsOnce:*ABatchOfAllPairs*'
  suite "memcheck of expert parallelism" "${memcheck[@]}" "$gtest/ep/ep_tests" \
    --gtest_filter='*EveryOption*/cuda:*AnyShape*/cuda:*HaveChanged*/internode:*Graphs*/cuda:*Graphs*/internode'
  suite "memcheck of the fused matmul" "${memcheck[@]}" "$gtest/matmul/matmul_tests" --gtest_filter='*InManyRounds'
}
