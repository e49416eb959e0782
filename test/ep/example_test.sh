#!/usr/bin/env bash
# The manual's example builds as plain C against an install, and gives the right values.
source "$(dirname "$0")/../mpi/open_mpi.sh"

# Ours come first, since an MPI's prefix may hold another UCC.
export PKG_CONFIG_PATH=$STRETTO_PREFIX/lib/pkgconfig:$STRETTO_MPI/lib/pkgconfig
read -ra flags < <(pkg-config --cflags --libs ucc ompi-c)
succeeds cc -std=c11 -Wall -Wextra -Werror "$STRETTO_SOURCE/contrib/examples/moe_layer.c" \
  -Wl,--disable-new-dtags,-rpath,"$STRETTO_PREFIX/lib" "${flags[@]}" -o "$scratch/moe_layer"
succeeds "${mpirun[@]}" -n 3 "$scratch/moe_layer"
prints_times 3 '^rank [0-2]: 0 of 96 values are wrong$'
