#!/usr/bin/env bash
# tools/perf/plot reads each kind of file, and draws what it prints.
source "$(dirname "$0")/expect.sh"
plot=$STRETTO_SOURCE/tools/perf/plot
cd "$scratch"

make_preload false_clock
succeeds "${preload[@]}" UCC_TLS=shm "$STRETTO_PREFIX/bin/ucc_perftest" --np 2 -b 7 -e 7 -n 100 -w 0 \
  --json known.json --csv known.csv
for file in known.json known.csv; do
  succeeds "$plot" $file
  prints '^allreduce, host memory: known, 2 ranks$' ' median us ' '^ +28 *100[0-9]{6}\.'
done

# A tuning run shows the times that decided its first race.
printf '%s\n' operation,memory,ranks,bytes,transport,algorithm,avg_us,median_us,bus_gb_per_s,race_us,forced,loaded_back \
  bcast,host,2,1000,shm,dbt,1,5,0.2,{'2,1.0,0.0','7,1.0,1.0'} >tuned.csv
succeeds "$plot" tuned.csv
prints '^bcast, host memory: tuned, 2 ranks, shm dbt$' '^ +1000 +2\.00 +0\.50$'

# Upstream's table has means alone, so the whole panel shows means.
printf '%s\r\n' $'\xEF\xBB\xBFCollective:  Allreduce' 'Memory type:  host' '  Count  Size  Time, us  Bus Bandwidth, GB/s' \
  '  500  2000  4.00  3.00  5.00  0.50  0.67  0.40' >upstream.txt
succeeds "$plot" known.csv "the \$peer\$=upstream.txt"
prints ' mean us ' '^ +28 *104[0-9]{6}\.' '^ +2000 +4\.00 +0\.50$'

printf '%s\n' '# ranks setup operation bytes buffers us line_ns_before line_ns_after' \
  '3 ucx alltoall 1000 reused '{1,2,9}' 50 50' '3 ucx alltoall 1000 reused 50 50 200' \
  '3 stretto alltoall 1000 reused 0.5 50 50' '3 stretto alltoallv 1000 reused 1 0 0' >raw
succeeds "$plot" raw
prints '^MPI alltoall, 3 ranks, source reused, cores near: Open MPI ucx$' '^ +1000 +2\.00 +1\.00$' \
  '^MPI alltoallv, 3 ranks, source reused, oversubscribed: Stretto$'
succeeds "$plot" --only alltoall,reused --over Stretto raw
prints '^ +1000 +2\.00 +1\.00 +4\.00$'
prints_times 0 alltoallv

exits 1 "$plot" --only far raw
prints '^plot: no title has all of far\. They are: MPI alltoall, 3 ranks'
exits 1 "$plot" --over UCC raw
prints '^plot: --over needs one of several curves\. There are: Stretto; Open MPI ucx$'
echo '{"results": [{"bytes": 8}]}' >broken.json
exits 1 "$plot" broken.json
prints "^plot: broken.json: it lacks the field 'ranks'$"

find_matplotlib || skip "drawing needs matplotlib; the rest passed"
succeeds "$plot" -o times.svg ours=known.json "the \$peer\$=upstream.txt"
succeeds "$plot" -o ratios.svg --over Stretto raw
succeeds cat times.svg ratios.svg
prints '>ours, 2 ranks<' '>the [$]peer[$]<' '>bus bandwidth, GB/s<' '>Open MPI ucx<' '>3 ranks, source reused<'
