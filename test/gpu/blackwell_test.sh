#!/usr/bin/env bash
# On sm_120, a TMA load must not be a call into the driver, which reserves gigabytes for it.
source "$(dirname "$0")/../tools/expect.sh"

nvcc=$(sed -n 's/^NVCC = //p' "$STRETTO_BUILD/Makefile")
[[ -e $STRETTO_PREFIX/lib/ucc/libucc_tl_cuda.so ]] || skip "needs a build with CUDA"
[[ $("$nvcc" --list-gpu-code) == *sm_120* ]] || skip "needs CUDA 12.8 or later"

succeeds "$nvcc" -std=c++20 --expt-relaxed-constexpr -cubin -gencode=arch=compute_90,code=sm_120 \
  -I"$STRETTO_SOURCE/include" -I"$STRETTO_SOURCE/src" -I"$STRETTO_BUILD/src" \
  "$STRETTO_SOURCE/src/components/tl/cuda/runtime/link_kernel.cu" -o "$scratch/kernel.cubin"
succeeds readelf --wide --symbols "$scratch/kernel.cubin"
prints try_link
prints_times 0 __cuda_syscall
