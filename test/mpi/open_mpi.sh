# shellcheck shell=bash
# Finds Open MPI for a test.
source "$(dirname "${BASH_SOURCE[0]}")/../mpi/environment.sh"

[[ -x ${STRETTO_MPI:-}/bin/mpirun ]] || skip "needs Open MPI"
# shellcheck disable=SC2034  # For the tests.
mpirun=("$STRETTO_MPI/bin/mpirun" "${open_mpi_flags[@]}")

require_coll_ucc() {
  if "$STRETTO_MPI/bin/ompi_info" | grep 'coll: ucc' >/dev/null; then return; fi
  [[ ${STRETTO_REQUIRE_MPI:-n} != y ]] || { echo "Open MPI with UCC is required" && exit 1; }
  skip "this Open MPI was built without UCC"
}
