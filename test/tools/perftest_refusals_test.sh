#!/usr/bin/env bash
# What ucc_perftest cannot honour, it refuses with one line that says why.
source "$(dirname "$0")/expect.sh"
perftest=$STRETTO_PREFIX/bin/ucc_perftest

refuses() { # PATTERN FLAG...
  exits 2 "$perftest" "${@:2}"
  prints "^ucc_perftest: .*$1"
  prints_times 1 .
}

succeeds "$perftest" -h
for flag in -{c,b,e,f,d,o,m,n,w,i,p,T,r,S,N,M,F} --{gen,seed,np,check,library-memory}; do
  prints "^ +$flag\\b"
done

refuses 'not expected: -Z' -Z
refuses 'not expected: allreduce' allreduce
refuses '-b.* missing' -b
refuses "-c does not take 'alreduce'. It takes allgather, .*memcpy" -c alreduce
refuses "-m does not take 'rocm'" -m rocm
refuses "-d does not take 'float'" -d float
for count in -1 1.5 12x '' 0x10 99999999999999999999 9999999999G; do
  refuses "-b takes a whole number from 0 to [0-9]+, not '$count'" -b "$count"
done
refuses '-b 9 is above -e 8' -b 9 -e 8
refuses '--nccl needs -m cuda' -c compare --nccl
refuses '--mpi needs ranks that mpirun has started' -c compare --np 2 --mpi
refuses '-d does not apply to compare' -c compare -d int8
refuses '-f takes a whole number from 2' -f 1
refuses '-n takes a whole number from 1' -n 0
refuses '--np takes a whole number from 1 to 1024' --np 1025

refuses '-o does not apply to alltoall' -c alltoall -o max
refuses '-i does not apply to bcast' -c bcast -i
refuses '-r does not apply to allreduce' -r 0
refuses '-b does not apply to barrier' -c barrier -b 8
refuses '-N does not apply to allreduce' -N 2
refuses '-T does not apply to memcpy' -c memcpy -T
refuses '-r 3 is not one of the 3 ranks' --np 3 -c bcast -r 3
refuses '-S cannot move the root' -c bcast -S 1 -p
refuses 'band.*float32|float32.*band' --np 4 -o band
refuses 'needs -N 2 or more' -c reducedt -N 1
refuses 'takes host memory' -c reducedt -m cuda
refuses 'not cuda-mng' -m cuda-mng --library-memory
refuses 'uses the GPU only with -T' -c barrier -m cuda

refuses 'leave out -b and -e' --gen exp:min=1 -b 1
refuses 'starts with exp:, file: or matrix:' --gen normal
refuses 'needs min=' --gen exp:max=4
refuses "does not take 'mix=4'" --gen exp:min=1@mix=4
refuses 'are for alltoallv, not allreduce' --gen matrix:
refuses 'kind takes 0 to 3' -c alltoallv --np 2 --gen matrix:kind=4
refuses 'two or more ranks' -c alltoallv --gen matrix:

refuses_file() { # PATTERN PRINTF_TEXT [FLAG]
  printf '%b' "$2" >"$scratch/pattern"
  refuses "$1" --np 2 -c alltoallv --gen "file:name=$scratch/pattern" "${@:3}"
}
refuses_file 'pattern:3: 2 ranks need 4 counts, and this matrix has 3' '[collective]\ncounts = {1,2\n3}'
refuses_file "pattern:2: a count takes .* not 'two'" '\ncounts = {1,two,3,4}'
refuses_file "pattern:3: a count takes .* not 'two'" '\r\r\ncounts = {1,two,3,4}'
refuses_file 'pattern:1: the type must be ALLTOALLV' 'type = ALLREDUCE'
refuses_file 'ends before the }' 'counts = {1,2,3,4'
refuses_file 'without any counts' ''
refuses_file 'not UTF-16' '\xff\xfe[\0c\0'
refuses_file '-i needs each pair' 'counts = {1,2,3,4}' -i
truncate -s 1G "$scratch/huge"
refuses 'over the limit of 16 MiB' -c alltoallv --gen "file:name=$scratch/huge"
refuses 'absent.*No such file' -c alltoallv --gen "file:name=$scratch/absent"
refuses 'Is a directory' -c alltoallv --gen "file:name=$scratch"

exits 1 env CUDA_VISIBLE_DEVICES= "$perftest" --np 2 -m cuda
prints 'no GPU is usable'
exits 1 env UCC_TL_SHM_TUNE=alltoall:@nonsense "$perftest" --np 2
prints nonsense

# Where the MPI module is missing, --np still works and a launcher gets an explanation.
cp -r "$STRETTO_PREFIX" "$scratch/install"
rm -f "$scratch/install/lib/ucc/libucc_perftest_mpi.so"
succeeds env UCC_TLS=shm "$scratch/install/bin/ucc_perftest" --np 2 -n 1 -w 0
exits 2 env OMPI_COMM_WORLD_RANK=0 "$scratch/install/bin/ucc_perftest"
prints 'needs a build --with-mpi'
