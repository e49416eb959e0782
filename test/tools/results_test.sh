#!/usr/bin/env bash
# ucc_perftest's percentiles, JSON and CSV, and the scripts that make plots and reports of them.
source "$(dirname "$0")/expect.sh"
export UCC_TLS=shm
perftest=("$STRETTO_PREFIX/bin/ucc_perftest" --np 2 -w 0)
plot=$STRETTO_SOURCE/tools/perf/plot
cd "$scratch"
# Debian's matplotlib is for Debian's Python, which another may hide.
python3 -c 'import matplotlib' 2>/dev/null || PATH=/usr/bin:$PATH

# Two calls of a hundred take 300 s, and the others 100 s.
make_preload false_clock
name=$'a "name", with\nall that needs escaping\\.json'
succeeds "${preload[@]}" "${perftest[@]}" -b 7 -e 7 -n 100 --percentiles --json "$name" --csv known.csv
prints ' median +p99$' '^ +7 +28( +10[34][0-9]{6}\.[0-9]+){3} +10[0-9]{7}\.[0-9]+ +30[0-9]{7}\.[0-9]+  tl/shm one_round$'
# shellcheck disable=SC2016  # It is jq's variable.
succeeds jq -e --arg name "$name" '.arguments[-3] == $name and .header.Datatype == "float32" and
  (.results | length == 1) and (.results[0] | .operation == "allreduce" and .ranks == 2 and .bytes == 28 and
    .transport == "shm" and .algorithm == "one_round" and .samples == 100 and
    (.median_us / 1e6 | round) == 100 and (.p99_us / 1e6 | round) == 300 and
    (.bus_gb_per_s * 1e11 | round) == 28)' "$name"
succeeds cat known.csv
prints '^operation,memory,ranks,count,bytes,transport,algorithm,avg_us,min_us,max_us,samples,median_us,p99_us,bus_gb_per_s$' \
  '^allreduce,host,2,7,28,shm,one_round(,[0-9.]+){3},100,'
prints_times 2 .

# With -, nothing but the data is printed.
for operation in barrier memcpy 'dispatch --tokens 4 --hidden 16' 'combine --tokens 4 --hidden 16'; do
  # shellcheck disable=SC2086  # It is meant to be split.
  "${perftest[@]}" -n 3 -c $operation --json - >piped.json
  succeeds jq -e '.results[0] | .samples == 3 and .p99_us >= .median_us and .median_us > 0 and .algorithm != ""' piped.json
done

cp known.csv kept.csv
exits 1 env UCC_LOG_LEVEL=loud "${perftest[@]}" --csv kept.csv
cmp known.csv kept.csv || fail "a failed run destroyed earlier results"
exits 1 "${perftest[@]}" --json absent/results.json
prints 'absent/results.json.* No such file'
prints_times 0 Collective
exits 1 "${perftest[@]}" -n 1 --csv /dev/full
prints 'No space left'
exits 2 "${perftest[@]}" --json same --csv same
exits 2 "${perftest[@]}" --json --check

# Upstream's table has means alone, so the whole panel shows means.
printf '%s\r\n' $'\xEF\xBB\xBFCollective:  Allreduce' 'Memory type:  host' '  Count  Size  Time, us  Bus Bandwidth, GB/s' \
  '  500  2000  4.00  3.00  5.00  0.50  0.67  0.40' >upstream.txt
succeeds "$plot" known.csv "the \$peer\$=upstream.txt"
prints '^allreduce, host memory: known, 2 ranks$' ' mean us ' '^ +28 *104[0-9]{6}\.' '^ +2000 +4\.00 +0\.50$'
printf '%s\n' '# ranks setup operation bytes buffers us line_ns_before line_ns_after' \
  '3 ucx alltoall 1000 reused '{1,2,9}' 50 50' '3 ucx alltoall 1000 reused 50 50 200' >raw
succeeds "$plot" raw
prints '^MPI alltoall, 3 ranks, reused, cores near: ucx$' '^ +1000 +2\.00 +1\.00$'
echo '{"results": [{"bytes": 8}]}' >broken.json
exits 1 "$plot" broken.json
prints "^plot: broken.json: it lacks the field 'ranks'$"

report=("$STRETTO_SOURCE/contrib/report" -p "$STRETTO_PREFIX" -n 2 -e 4)
succeeds env CUDA_VISIBLE_DEVICES= "${report[@]}" -o 'a report' -s machine,sweeps
succeeds cat 'a report/report.md'
prints '^\| Sweep of alltoall, host memory \| passed \|$' '^    Check: [0-9]+ calls were right' '^\| Build and test suite \| skipped'
exits 2 "${report[@]}" -o 'a report'
exits 1 env UCC_TLS=self "${report[@]}" -o failing -s tune
succeeds cat failing/report.md
prints '^\| Tuning of allreduce, host memory \| FAILED'

python3 -c 'import matplotlib' 2>/dev/null || skip "drawing needs matplotlib; the rest passed"
succeeds "$plot" -o plot.svg 'ours=a report/sweep-allreduce-host.json' "the \$peer\$=upstream.txt"
succeeds cat plot.svg
prints '>ours, 2 ranks<' '>the [$]peer[$]<' '>bus bandwidth, GB/s<'
