#!/usr/bin/env bash
# ucc_perftest's operations, its table, and that --check catches a library that is wrong.
source "$(dirname "$0")/expect.sh"
export UCC_TLS=self,shm
perftest=("$STRETTO_PREFIX/bin/ucc_perftest" -n 2 -w 1)

checked() {
  succeeds "${perftest[@]}" --check "$@"
  prints '^Check: [1-9][0-9]* calls were right on every rank'
}

sweep=(--np 3 -b 0 -e 5000 -f 70)
for operation in all{gather,gatherv,reduce,toall,toallv} reduce_scatter{,v}; do
  checked "${sweep[@]}" -c "$operation" -d int16 -M local
  checked "${sweep[@]}" -c "$operation" -i -p --library-memory
done
for operation in gather{,v} scatter{,v} reduce; do
  checked "${sweep[@]}" -c "$operation" -r 2 -S 1 -i
  checked "${sweep[@]}" -c "$operation" -r 1 -T -M global
done
checked "${sweep[@]}" -c bcast -S 2
checked "${sweep[@]}" -c alltoall -T -p
for operation in barrier fanin fanout; do
  checked --np 3 -c "$operation" -F
  prints '^ +N/A +N/A( +[0-9.]+){3}( +N/A){3} +tl/shm '
done
checked -c allreduce
prints '^Ranks: +1$' ' tl/self '
checked --np 8 -c allreduce -d bfloat16 -o avg

checked -c memcpy -N 3 -b 1001
for type in {,u}int{8,16,32,64,128} {,b}float16 float{32,64,128}{,_complex}; do
  checked -c reducedt -N 9 -d "$type" -o prod
done
for reduction in sum max min avg {l,b}{and,or,xor}; do
  checked -c reducedt_strided -N 3 -d int8 -o "$reduction"
done

# Count is the source's, as upstream prints it. Bandwidth is checked against the printed time.
has_bus_bytes() { # BYTES FLAG...
  succeeds "${perftest[@]}" --np 3 -F -b 300000 "${@:2}"
  awk -v bytes="$1" '$1 ~ /^[0-9]+$/ { error = $6 - bytes / $3 / 1000; rows++ }
    END { exit !(rows == 1 && error * error < 1e-4) }' "$output" || fail "not $1 bus bytes: $last_command"
}
has_bus_bytes 1600000 -c allreduce
prints '^Collective: +Allreduce$' '^Reduction: +sum$' '^ +Count +Size +Time, us +Bus Bandwidth, GB/s' \
  '^ +avg +min +max +avg +max +min$' '^ +300000 +1200000 ' '^Total time: [0-9.]+ ms$'
has_bus_bytes 2400000 -c alltoall
prints '^ +900000 +3600000 '
has_bus_bytes 1200000 -c bcast

succeeds "${perftest[@]}" --gen exp:min=1k@max=16K -f 4
prints_times 3 '^ +(1024|4096|16384) '
succeeds env UCC_TL_SHM_TUNE=alltoall:@bruck "${perftest[@]}" --np 2 -c alltoall
prints ' tl/shm bruck$'

for kind in 0 biased 2 random_tgt_group_random_msg_size; do
  checked --np 3 -c alltoallv --seed 7 --gen "matrix:kind=$kind@num_tokens=5@token_size=2@tgt_group_size=2"
done
# Ten tokens go to three ranks each, with 250 floats in a kilobyte.
checked --np 2 -c alltoallv --gen matrix:num_tokens=10@token_size=1@tgt_group_size=3@nrep=2
prints_times 2 '^ +7500 +30000 '

# As an editor on Windows saves it.
printf '\xEF\xBB\xBF[format]\r\nversion = 1.0\r\n\r\n[collective] ; first\r\nTYPE=alltoallv\r\ncounts = {\r\n  1, 20,\r\n  0, 4 # second row\r\n}\r\n[collective]\r\ncounts = {0,0,7,0}' >"$scratch/a pattern"
checked --np 2 -c alltoallv --gen "file:name=$scratch/a pattern@nrep=2"
prints_times 2 '^ +21 +84 '
prints_times 2 '^ +0 +0 '
tr -d '\n' <"$scratch/a pattern" >"$scratch/only CR"
checked --np 2 -c alltoallv --gen "file:name=$scratch/only CR"
prints '^ +21 +84 ' '^ +0 +0 '

make_preload wrong_results
goes_wrong() { # STATUS WRONG_RESULT PATTERN FLAG...
  exits "$1" "${preload[@]}" WRONG_RESULT="$2" "${perftest[@]}" --np 2 --check "${@:4}"
  prints "$3"
  prints_times 0 '^Check:'
}
goes_wrong 1 other_reduction 'wrong result: element 0 is [0-9]+, and should be' -c allreduce
goes_wrong 1 short 'wrong result: element 127 ' -c allreduce
goes_wrong 1 other_root 'wrong result: element 0, from source 0' -c bcast
goes_wrong 1 later_calls 'wrong result' -c alltoall
goes_wrong 1 no_wait 'wrong result: the call ended before rank 0' -c barrier
ulimit -c 0
goes_wrong 134 crash 'a rank was ended by signal 6' -c allreduce
