#!/usr/bin/env bash
# What configure makes of each CUDA toolkit. A toolkit here is a version and empty headers.
source "$(dirname "$0")/../tools/expect.sh"
[[ ! -e $STRETTO_SOURCE/config.status ]] || skip "needs a build outside the source folder"
cd "$scratch"
unset NVCC NVCC_GENCODE

configure_with() { # STATUS VERSION TARGET ARGUMENT...
  local status=$1 toolkit=$scratch/cuda-$2
  shift
  mkdir -p "$toolkit/bin" "$toolkit/targets/$2/include"
  touch "$toolkit/targets/$2/include/"{cuda_runtime,cublasLt}.h
  printf '#!/bin/sh\necho "Cuda compilation tools, release %s, V%s.0"\n' "$1" "$1" >"$toolkit/bin/nvcc"
  chmod +x "$toolkit/bin/nvcc"
  exits "$status" "$STRETTO_SOURCE/configure" --quiet --disable-dependency-tracking \
    --with-cuda="$toolkit" --without-{ucx,verbs,mpi,mpich,gtest} "${@:3}"
  ((status != 0)) || succeeds grep -E '^(NVCC_GENCODE|NVCC_CROSS|CUDA_CFLAGS) =' Makefile
}

native=$(uname -m | sed s/aarch64/sbsa/)-linux

configure_with 1 12.3 "$native"
prints 'older than CUDA 12\.4'

configure_with 0 12.4 "$native"
prints 'code=sm_80 ' 'code=\[sm_90,compute_90\]'

configure_with 0 12.8 sbsa-linux --build=x86_64-linux-gnu --host=aarch64-linux-gnu CC=cc CXX=c++
prints 'code=\[sm_90,sm_100,sm_120,compute_90\]' '-target-dir sbsa-linux' 'targets/sbsa-linux/include'
