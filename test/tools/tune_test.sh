#!/usr/bin/env bash
# ucc_perftest --tune, under a clock that decides which algorithms are fast.
source "$(dirname "$0")/expect.sh"
has_transport ucp || skip "needs UCX"
perftest=("$STRETTO_PREFIX/bin/ucc_perftest" --np 2 -n 2 -w 0)
sweep=(-b 1 -e 4k -f 16)
cd "$scratch"
make_preload false_clock

printf '# Mine\nUCC_LOG_LEVEL=warn' | tee mine >ucc.conf
succeeds "${preload[@]}" "${perftest[@]}" "${sweep[@]}" --check --tune --csv rounds.csv
prints '^ +1/4 +4 .* now tl/ucp dbt$' '^ +2/4 +64 .* within the noise$' '^ +4/4 +16k +tl/shm ring .* 1\.00$'
cmp -n "$(wc -c <mine)" mine ucc.conf || fail "the file's own lines were changed"
succeeds cat ucc.conf
prints '^\[.*team_size=2 ppn=2 nnodes=1\]$' '^UCC_TL_UCP_TUNE=allreduce:host:0-16:@dbt:31 .* 1\.25 ' \
  '^UCC_TL_SHM_TUNE=allreduce:host:256-64k:@ring .* 2\.00 '
prints_times 2 _TUNE
succeeds cat rounds.csv
prints_times 9 '^allreduce,host,2,4096,16384,shm,ring,.*,1.0,0.0$'
prints_times 9 '^allreduce,host,2,4096,16384,shm,ring,.*,0.0,1.0$'
prints_times 9 '^allreduce,host,2,4096,16384,shm,ring,.*,1.0,1.0$'

# The rules are for this team and these sizes alone.
succeeds env UCC_CONFIG_FILE=ucc.conf "${perftest[@]}" -b 1 -e 64k -f 16
prints '^ +1 .* tl/ucp dbt$' '^ +256 .* tl/shm ring$'
prints_times 3 ' (dbt|ring)$'
succeeds env UCC_CONFIG_FILE=ucc.conf "${perftest[@]}" --np 3 "${sweep[@]}"
prints_times 0 ' (dbt|ring)$'

cp ucc.conf tuned
succeeds "${preload[@]}" "${perftest[@]}" -b 4k --tune
prints 'ucc.conf is unchanged'
cmp tuned ucc.conf || fail "a second run changed the file"

# An earlier rule that has become wrong is overruled, whatever its score.
echo 'UCC_TL_UCP_TUNE=allreduce:1k-inf:77' >>ucc.conf
succeeds "${preload[@]}" "${perftest[@]}" -b 4k --tune
prints '^UCC_TL_SHM_TUNE=allreduce:host:12k-24k:@ring:78 '

# A rule must name the size that the selector sees for that collective.
for pair in all{gather,gatherv}:ring alltoall:bruck alltoallv:pairwise barrier:knomial \
  {bcast,reduce}:dbt {gather,scatter}:knomial reduce_scatter{,v}:ring; do
  operation=${pair%:*} algorithm=${pair#*:} sizes=(-b 8 -e 8)
  [[ $operation != barrier ]] || sizes=()
  succeeds "${preload[@]}" UCC_TLS=shm FASTEST="$algorithm" "${perftest[@]}" -n 1 -c "$operation" \
    "${sizes[@]}" --tune all.conf
  prints "^UCC_TL_SHM_TUNE=$operation:host:([0-9]+-[0-9]+:)?@$algorithm " "^ +1/1 +\w+ +tl/shm $algorithm .* 1\.00\$"
done

# A slow start shortens one round, and the others have the 30 calls that fill their 3 ms.
succeeds "${preload[@]}" UCC_TLS=shm SLOW_START=y "${perftest[0]}" --np 2 -b 8 --tune slow.conf --csv slow.csv
succeeds cut -d, -f11 slow.csv
prints '^samples$' '^30$'
prints_times 1 '^5$'
succeeds cat slow.csv
prints ',median_us,p99_us,bus_gb_per_s,race_us,' ',30,9[78]\.[0-9]+,[^,]+,[^,]+,108\.[0-9]+,'

exits 2 env UCC_TL_SHM_TUNE=bcast:0 "${perftest[@]}" --tune
prints 'UCC_TL_SHM_TUNE would win over the file'
exits 2 "${perftest[@]}" -c memcpy --tune
prints 'takes one of the 16 collectives'
exits 2 "${perftest[@]}" -m cuda --replay 2 --tune
prints 'tune cannot race graphs'
exits 1 "${perftest[@]}" --tune absent/ucc.conf
prints 'absent/ucc.conf.* No such file'
