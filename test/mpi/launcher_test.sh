#!/usr/bin/env bash
# stretto-run puts Stretto under an MPI program, or says why it cannot.
source "$(dirname "$0")/open_mpi.sh"
require_coll_ucc
run=$STRETTO_PREFIX/bin/stretto-run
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
succeeds "$STRETTO_MPI/bin/mpicc" -o 'my app' app.c
export UCC_COLL_TRACE=info
succeeds "${mpirun[@]}" -n 2 "$run" './my app' "a  \$b"
prints_times 2 '^2 ranks <a  [$]b>$'
prints_times 2 'stretto trace INFO: allreduce: tl/shm .*size 4,'

# A script is judged by the launcher's MPI, and the user's own priority stands.
succeeds "${mpirun[@]}" -n 1 --mca coll_ucc_priority 5 "$run" printenv OMPI_MCA_coll_ucc_priority
prints '^5$'
prints_times 0 stretto-run:

mkdir plain
echo 'int MPI_Init(void) { return 0; }' >mpi.c
succeeds cc -shared -fPIC -Wl,-soname,libmpi.so.40 -o plain/libmpi.so.40 mpi.c
echo 'int MPI_Init(void); int main(void) { return MPI_Init(); }' >plain.c
succeeds cc -o plain/app plain.c plain/libmpi.so.40 -Wl,-rpath,"$scratch/plain"
exits 1 "$run" plain/app
prints '^stretto-run: .*/plain/libmpi.so.40 was built without UCC'
exits 1 env OMPI_LIBDIR_LOC="$scratch/plain" "$run" true
prints 'was built without UCC'
mkdir plain/openmpi
touch plain/openmpi/mca_coll_ucc.so
succeeds "$run" plain/app

# As distributions lay an install out.
mkdir -p other/bin other/lib64
cp "$run" other/bin
exits 1 other/bin/stretto-run plain/app
prints 'other/lib/libucc.so.1 is missing'
cp "$STRETTO_PREFIX/lib/libucc.so.1" other/lib64
succeeds other/bin/stretto-run printenv LD_PRELOAD
prints '/other/lib64/libucc.so.1$'

exits 1 "$run" ./absent
prints "'./absent' is not a program"
exits 2 "$run"
prints '^Usage: mpirun'
