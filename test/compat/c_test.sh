#!/usr/bin/env bash
# What was built against the headers of 0.1.0 runs on this library, and still compiles.
source "$(dirname "$0")/../mpi/environment.sh"
old=$STRETTO_SOURCE/test/compat/0.1.0
hash clang-19 jq mpicc.openmpi || skip "needs clang-19, jq and Debian's Open MPI"
cd "$scratch"

# Every old declaration keeps its type, place and value, and the library has each function.
printf '#include <stretto/%s.h>\n' channels ep faults matmul memory request version >stretto.h
printf '#include <%s.h>\n' stddef stdint stdio >all.c
printf 'int end_of_system_headers;\n#include "stretto.h"\n' >>all.c
# From standard input, since ccache takes one syntax tree for another.
clang-19 -I"$old/include" -fsyntax-only -Xclang -ast-dump=json -xc - <all.c |
  jq -rf "$STRETTO_SOURCE/test/abi/declarations.jq" >declarations.inc

describe() { # INCLUDE_DIR [FLAG...]
  clang-19 -I"$1" -I. "${@:2}" -include stretto.h -o probe "$STRETTO_SOURCE/test/abi/probe.cc" -lstdc++
  ./probe
}
describe "$old/include" >before
# That field is the library's own, and has another name now.
describe "$STRETTO_PREFIX/include" -Dcomplaint=device_error | sed 's/ device_error:/ complaint:/' >after
# A struct that begins with its size may grow.
sed -n 's/^member \(.*\) struct_size: .*/size \1:/p' before >growing
exits 1 grep -vxFf after <(grep -vFf growing before)
exits 1 grep -vxFf <(nm -D --defined-only --format=just-symbols "$STRETTO_PREFIX/lib/libucc.so.1") \
  <(sed -n 's/^function \(\w*\):.*/\1/p' before | grep -vx 'ucc_init\|ucc_collective_test') # Inline.
succeeds cat before
prints '^function stretto_ep_plan_init' '^function ucc_init_version' '^member struct stretto_ep_plan_args capacity'

for include in "$old/include" "$STRETTO_PREFIX/include"; do
  succeeds mpicc.openmpi -I"$include" -o moe_layer "$old/moe_layer.c" "$STRETTO_PREFIX/lib/libucc.so.1" \
    -Wl,-rpath,"$STRETTO_PREFIX/lib"
  succeeds mpirun.openmpi "${open_mpi_flags[@]}" -n 2 ./moe_layer
  prints_times 2 ': 0 of 96 values are wrong'
done

has_transport cuda || skip "the kernel of 0.1.0 needs CUDA to compile; the rest passed"
read -ra mpi_flags < <(mpicc.openmpi --showme:compile)
succeeds "$(sed -n 's/^NVCC = //p' "$STRETTO_BUILD/Makefile")" -arch=sm_80 -ptx -I"$STRETTO_PREFIX/include" \
  "${mpi_flags[@]}" "$old/two_way_channel.cu"
