#!/usr/bin/env bash
# Installs each wheel of contrib/wheel in the folder STRETTO_TEST_WHEELS, with the torch that it asks
# for. They must be for the Python version of STRETTO_PYTHON.
if [[ -z ${STRETTO_TEST_WHEELS:-} ]]; then
  echo "each wheel downloads a torch: set STRETTO_TEST_WHEELS to a folder of them" && exit 77
fi
wheels=$(realpath "$STRETTO_TEST_WHEELS")
source "$(dirname "$0")/installed.sh"

for wheel in "$wheels"/stretto-*.whl; do
  succeeds pip install "$wheel" numpy
  install_works

  succeeds env UCC_TLS=ucp ucc_perftest --np 2 -c alltoall -n 5 --check
  prints ' tl/ucp ' '^Check: [0-9]+ calls were right'

  # Only the C and C++ runtimes and zlib may be the system's, and for a NIC rdma-core.
  package=$(echo "$scratch"/venv/lib/python3*/site-packages/stretto)
  succeeds ldd "$package"/bin/ucc_* "$package"/lib/ucc/libucc_{[tm][lc]_,mpi}*.so "$package"/lib/ucx/*
  prints "libhwloc.* => $package/" "libucp.* => $package/" '/libuct_ib\.so'
  awk '$2 == "=>"' "$output" | grep -vF "=> $package/" >from_the_system
  exits 1 grep -Ev '^\slib(c|m|z|stdc\+\+|gcc_s|ibverbs|mlx5|rdmacm|nl-3|nl-route-3)\.so' from_the_system
  echo "${wheel##*/} works"
done
