#!/usr/bin/env bash
# stretto-run puts Stretto under an MPI program however that loads its MPI, or says why it cannot.
source "$(dirname "$0")/each_mpi.sh"
cd "$scratch"

cat >app.c <<'END'
#include <mpi.h>
#include <stdio.h>
int main(int argc, char** argv) {
  int ranks = 1;
  MPI_Init(&argc, &argv);
  MPI_Allreduce(MPI_IN_PLACE, &ranks, 1, MPI_INT, MPI_SUM, MPI_COMM_WORLD);
  printf("%d ranks <%s>\n", ranks, argv[1]);
  return MPI_Finalize();
}
END
# As Python loads mpi4py.
cat >host.c <<'END'
#include <dlfcn.h>
int main(int argc, char** argv) {
  void* module = dlopen("./module.so", RTLD_NOW | (argv[1][0] == 'd' ? RTLD_DEEPBIND : RTLD_LOCAL));
  return ((int (*)(int, char**))dlsym(module, "main"))(argc, argv);
}
END
cat >profiler.c <<'END'
#include <mpi.h>
#include <stdio.h>
int MPI_Allreduce(const void* in, void* out, int count, MPI_Datatype type, MPI_Op op, MPI_Comm comm) {
  printf("the profiler saw %d\n", count);
  return PMPI_Allreduce(in, out, count, type, op, comm);
}
END
succeeds cc -o host host.c
export UCC_COLL_TRACE=info

is_served() { # PROGRAM...
  succeeds "${mpirun[@]}" -n 2 "$@"
  prints_times 2 '^2 ranks'
  prints_times 2 'stretto trace INFO: allreduce: tl/shm .*size 4,'
  prints_times 0 stretto-run:
}

says_once() { # PATTERN PROGRAM...
  succeeds "${mpirun[@]}" -n 2 "${@:2}"
  prints_times 2 '^2 ranks'
  prints_times 0 'allreduce: tl/'
  prints_times 1 "^stretto-run: .* without Stretto.*$1"
}

test_mpi() {
  succeeds "$mpicc" -o 'my app' app.c
  is_served "$run" './my app' "a  \$b"
  prints_times 2 '^2 ranks <a  [$]b>$'
  is_served "$run" sh -c "'./my app' script"

  succeeds "$mpicc" -shared -fPIC -o module.so app.c
  is_served "$run" ./host local
  says_once 'no call of MPI_Init' "$run" ./host deep
  says_once 'no call of MPI_Init' "$run" env LD_PRELOAD= './my app' x

  # The program gets the libraries that it would have got.
  [[ $("$run" ldd './my app' 2>/dev/null | grep -v libucc_mpi | cut -d '(' -f 1 | sort) == \
    "$(ldd './my app' | cut -d '(' -f 1 | sort)" ]] || fail "stretto-run changes the libraries"

  succeeds env -u UCC_COLL_TRACE "${mpirun[@]}" -n 2 "$run" --trace 'the trace.json' './my app' x
  prints_times 1 '^ *allreduce .* shm'
  succeeds jq -e '[.traceEvents[] | select(.name == "allreduce")] | length == 2' 'the trace.json'
  rm 'the trace.json'

  succeeds "$mpicc" -shared -fPIC -o libprofiler.so profiler.c
  succeeds "$mpicc" -o profiled app.c -L. -lprofiler -Wl,-rpath,"$scratch"
  is_served "$run" ./profiled x
  prints_times 2 'the profiler saw 1'

  UCC_TLS=nonsense says_once 'the error that was logged' "$run" './my app' x
  UCC_TLS=shm,self UCC_NODE_MAP=0,1 says_once 'the error that was logged' "$run" './my app' x
  if [[ $family == openmpi ]]; then
    succeeds env -u UCC_COLL_TRACE OMPI_UCC_COLL_TRACE=info "${mpirun[@]}" -n 2 "$run" './my app' x
    prints 'allreduce: tl/shm'
    succeeds "$mpicc" -fsanitize=address -o sanitized app.c
    ASAN_OPTIONS=detect_leaks=0 is_served "$run" ./sanitized x
  fi

  # An install that was made without this MPI, and laid out as some distributions do.
  [[ $family == mpich ]] || return 0
  rm -rf other
  cp -a "$STRETTO_PREFIX" other
  mv other/lib other/lib64
  rm other/lib64/ucc/libucc_mpi_*.so
  says_once 'stretto-run --add-mpi' other/bin/stretto-run './my app' x
  exits 1 env CXX=false other/bin/stretto-run --add-mpi "$mpicc"
  succeeds other/bin/stretto-run --add-mpi "$mpicc"
  is_served other/bin/stretto-run './my app' x
}

echo 'int MPI_Init(void) { return 0; } int PMPI_Init(void) { return 0; }' >mpi.c
echo 'int MPI_Init(void); int main(void) { return MPI_Init(); }' >plain.c
succeeds cc -shared -fPIC -o libmpi_other.so mpi.c
succeeds cc -o unknown plain.c ./libmpi_other.so
succeeds "$run" ./unknown
prints_times 1 '^stretto-run: .*libmpi_other.so has neither the ABI of Open MPI nor that of MPICH'
succeeds cc -o static plain.c mpi.c
# shellcheck disable=SC2016  # It is the inner shell's.
succeeds sh -c '"$0" ./static 2>&1 | cat' "$run" # The line comes after the program has ended.
prints_times 1 "^stretto-run: .* no call of MPI_Init"
# As bash 5.2's own does in about one launch of a thousand.
exits 3 env 'BASH_FUNC_wait%%=() { builtin wait "$@"; return 255; }' "$run" sh -c 'exit 3'
mkdir marks
TMPDIR=$scratch/marks exits 3 "$run" sh -c 'exit 3'
sleep 0.5
[[ -z $(ls marks) ]] || fail "stretto-run has left a file behind"
exits 1 "$run" --trace absent/trace.json true
prints "cannot write the trace 'absent/trace.json'"

exits 1 "$run" ./absent
prints "'./absent' is not a program"
exits 1 "$run" --add-mpi cc
prints "'cc' is not the compiler of an MPI"
for arguments in '' --trace '--trace file' '--unknown true'; do
  # shellcheck disable=SC2086  # They are words.
  exits 2 "$run" $arguments
  prints '^Usage: mpirun'
done
mkdir -p alone/bin
cp "$run" alone/bin
exits 1 alone/bin/stretto-run true
prints 'alone/lib lacks libucc.so.1'

for_each_mpi test_mpi
