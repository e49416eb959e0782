#!/usr/bin/env bash
# The manual's example builds against an install, and gives the right values on both routes.
source "$(dirname "$0")/../mpi/open_mpi.sh"

nvcc=$(sed -n 's/^NVCC = //p' "$STRETTO_BUILD/Makefile")
[[ -e $STRETTO_PREFIX/lib/ucc/libucc_tl_cuda.so ]] || skip "needs a build with CUDA"

# Ours come first, since an MPI's prefix may hold another UCC.
export PKG_CONFIG_PATH=$STRETTO_PREFIX/lib/pkgconfig:$STRETTO_MPI/lib/pkgconfig
read -ra flags < <(pkg-config --cflags --libs ucc ompi-c)
succeeds "$nvcc" -arch=sm_80 -Werror all-warnings -forward-unknown-to-host-compiler \
  "$STRETTO_SOURCE/contrib/examples/two_way_channel.cu" \
  -Xlinker --disable-new-dtags,-rpath,"$STRETTO_PREFIX/lib" "${flags[@]}" -o "$scratch/example"

nvidia-smi -L >/dev/null 2>&1 || skip "the example builds, but running it needs a GPU"
for nodes in 0,0 0,1; do
  UCC_NODE_MAP=$nodes succeeds "${mpirun[@]}" -n 2 "$scratch/example"
  prints_times 2 '^rank [01]: 0 of 25600 values are wrong$'
done
