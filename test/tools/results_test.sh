#!/usr/bin/env bash
# ucc_perftest's percentiles, JSON and CSV.
source "$(dirname "$0")/expect.sh"
export UCC_TLS=shm
perftest=("$STRETTO_PREFIX/bin/ucc_perftest" --np 2 -w 0)
cd "$scratch"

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
