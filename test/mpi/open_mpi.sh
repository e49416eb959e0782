# shellcheck shell=bash
# Finds Open MPI for a test, and keeps all traffic on this machine.
source "$(dirname "${BASH_SOURCE[0]}")/../tools/expect.sh"

[[ -x ${STRETTO_MPI:-}/bin/mpirun ]] || skip "needs Open MPI"
if is_sanitized; then skip "a sanitized library cannot be loaded into an unsanitized Open MPI"; fi

export UCX_NET_DEVICES=lo UCX_TLS=sm,self,tcp OMPI_CC=cc
# shellcheck disable=SC2034  # For the tests.
mpirun=("$STRETTO_MPI/bin/mpirun" --allow-run-as-root --map-by :oversubscribe --bind-to none
  --mca pml ob1 --mca btl "self,sm" --mca mpi_yield_when_idle 1)

require_coll_ucc() {
  if "$STRETTO_MPI/bin/ompi_info" | grep 'coll: ucc' >/dev/null; then return; fi
  [[ ${STRETTO_REQUIRE_MPI:-n} != y ]] || { echo "Open MPI with UCC is required" && exit 1; }
  skip "this Open MPI was built without UCC"
}
