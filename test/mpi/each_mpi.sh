# shellcheck shell=bash
# Runs a test under every MPI that is installed.
source "$(dirname "${BASH_SOURCE[0]}")/environment.sh"
export STRETTO_TEST_TIMEOUT=${STRETTO_TEST_TIMEOUT:-120}
# shellcheck disable=SC2034  # For the tests.
run=$STRETTO_PREFIX/bin/stretto-run

# Calls the function with `mpicc`, `mpifort`, `mpirun` and `family` set: for Debian's two MPIs, for
# STRETTO_MPI, and for each prefix in STRETTO_MORE_MPIS, between which are colons.
for_each_mpi() { # FUNCTION
  local tools=(/usr/bin/%s.openmpi /usr/bin/%s.mpich) prefixes prefix tool missing=() path=$PATH
  IFS=: read -ra prefixes <<<"${STRETTO_MPI:-}:${STRETTO_MORE_MPIS:-}"
  for prefix in "${prefixes[@]}"; do tools+=(${prefix:+"$prefix/bin/%s"}); done
  for tool in "${tools[@]}"; do
    # shellcheck disable=SC2034  # For the tests.
    mpicc=${tool/\%s/mpicc} mpifort=${tool/\%s/mpif90} mpirun=("${tool/\%s/mpirun}") family=mpich
    export PATH=${tool%/*}:$path I_MPI_ROOT=${tool%/*/*} # For Intel MPI's scripts.
    if [[ $tool == /usr/bin/* ]]; then unset LD_LIBRARY_PATH; else export LD_LIBRARY_PATH=$I_MPI_ROOT/lib; fi
    if [[ -x $mpicc && $("${mpirun[0]}" --version) == *open-mpi.org* ]]; then
      family=openmpi mpirun+=("${open_mpi_flags[@]}")
    fi
    if [[ -x $mpicc && -f $STRETTO_PREFIX/lib/ucc/libucc_mpi_$family.so ]]; then
      echo "Under ${mpirun[0]}"
      "$1"
    else
      missing+=("$mpicc")
    fi
  done
  ((${#missing[@]} > 0)) || return 0
  [[ ${STRETTO_REQUIRE_MPI:-n} != y ]] || fail "${missing[*]} or the layer for it is missing"
  skip "${missing[*]} or the layer for it is missing; any other MPI passed"
}

compile() { # NAME SOURCE...
  local name=$1
  shift
  # g++ 12 misreads MPICH's MPI_STATUSES_IGNORE as an empty array.
  succeeds "$mpicc" -O1 -Wall -Wextra -Werror -Wno-stringop-overflow -pthread -o "$scratch/$name" \
    "${@/#/$STRETTO_SOURCE/test/mpi/}" -lm
}

# Like `succeeds`, with the trace after the output. A launcher would mix the ranks' lines.
succeeds_traced() { # PROGRAM...
  rm -f "$scratch"/trace.*
  succeeds env UCC_COLL_TRACE=info UCC_LOG_FILE="$scratch/trace.%p" "$@"
  cat "$scratch"/trace.* >>"$output"
}
