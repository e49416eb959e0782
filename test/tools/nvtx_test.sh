#!/usr/bin/env bash
# A profiler sees one range for each run of a request.
source "$(dirname "$0")/expect.sh"
grep -q '^#define HAVE_NVTX ' "$STRETTO_BUILD/src/build_config.h" || skip "needs NVTX"

read -ra flags < <(sed -n 's/^CUDA_CFLAGS = //p' "$STRETTO_BUILD/Makefile")
succeeds cc -shared -fPIC "${flags[@]}" -o "$scratch/listener.so" "$(dirname "$0")/nvtx_listener.c"
succeeds env NVTX_INJECTION64_PATH="$scratch/listener.so" UCC_TLS=shm \
  "$STRETTO_PREFIX/bin/ucc_perftest" --np 2 -b 5 -e 5 -n 3 -w 0 -p
prints_times 6 '^range [246] starts: allreduce \(tl/shm one_round\), 20$'
prints_times 6 '^range [135] starts: barrier '
prints_times 12 '^range [1-6] ends$'
