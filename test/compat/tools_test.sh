#!/usr/bin/env bash
# The variables, flags and files of 0.1.0 mean what they meant.
source "$(dirname "$0")/../tools/expect.sh"
old=$STRETTO_SOURCE/test/compat/0.1.0
PATH=$STRETTO_PREFIX/bin:$PATH
cd "$scratch"
cp "$old/pattern.ini" .

# Each round gives every variable its next value. An unknown name would be warned of.
for ((column = 2; ; ++column)); do
  mapfile -t values < <(awk -v n=$column '/^UCC/ && (n == 2 || $n != "") { print $1 "=" $n }' "$old/variables")
  ((${#values[@]} > 0)) || break
  succeeds env -u UCC_CONFIG_FILE HOME="$scratch" "${values[@]}" UCC_LOG_LEVEL=warn ucc_info -c
  prints_times 0 ' (WARN|ERROR):'
done

# A rule may name an algorithm by its number.
algorithms() { awk -F ' : ' 'NF == 1 && /^[^ ]/ { transport = $0 } NF == 1 && /^ / { operation = $0 }
  NF > 1 { print transport, operation, $1, $2 }' "$@" | tr -s ' '; }
ucc_info -A | algorithms >current
has_transport ucp || algorithms "$old/algorithms" | grep ucp >>current
algorithms "$old/algorithms" >before
succeeds grep -x 'tl/shm algorithms: Allreduce 0 .*' before
exits 1 grep -vxFf current before

for flag in -v -b -c -caf -s --markdown; do succeeds ucc_info $flag; done
succeeds ucc_info --prefix OMPI --explain allreduce --size 1M --memory host --ranks 8 --nodes 2 --ppn 4 \
  --sock 2 --vendor amd --model genoa --assume-devices

# Flags are checked before the ranks start, and the ranks then stop at the missing GPU.
while read -ra flags; do
  if [[ ${flags[1]} == cuda* ]]; then
    exits 1 env CUDA_VISIBLE_DEVICES= ucc_perftest --np 2 "${flags[@]}"
    prints 'no GPU is usable|without CUDA'
  else
    succeeds ucc_perftest --np 2 -n 2 -w 1 --check "${flags[@]}"
  fi
done < <(grep -v '^#' "$old/commands")

# Each rule that --tune wrote still decides its calls.
while read -r transport algorithm line call; do
  has_transport "$transport" || continue
  # shellcheck disable=SC2086  # It is meant to be split.
  succeeds env UCC_CONFIG_FILE="$old/ucc.conf" ucc_info --vendor amd --model turin --explain $call
  prints "1\. tl/$transport $algorithm," "algorithm from .*ucc.conf:$line:"
  prints_times 0 WARN
done <<'END'
shm ring 4 allreduce --size 4k --ranks 2
shm one_round 8 allgather --size 1M --ranks 4
ucp srg 12 reduce --size 1M --ranks 4
ucp sra_knomial 16 allreduce --size 2k --ranks 4 --nodes 2
ucp linear 20 allgather --size 1M --ranks 4 --nodes 2
END
cp "$old/ucc.conf" .
succeeds ucc_perftest --np 2 -c bcast -b 64 -e 64 -n 2 --tune
cmp -n "$(stat -c %s "$old/ucc.conf")" ucc.conf "$old/ucc.conf" || fail "--tune changed earlier rules"

# A result file gives the same points, and today's has all of its fields.
for file in results.json results.csv results.txt race.json; do
  succeeds "$STRETTO_SOURCE/tools/perf/plot" "Old=$old/$file"
  cat "$output" >>points
done
succeeds diff "$old/points" points

mapfile -t arguments < <(jq -r '.arguments[]' "$old/results.json")
succeeds ucc_perftest "${arguments[@]}"
exits 1 grep -vxFf <(jq -c paths results.json) <(jq -c paths "$old/results.json")
[[ $(head -n 1 results.csv) == "$(head -n 1 "$old/results.csv")"* ]] || fail "the CSV has other columns"

succeeds ucc_perftest --np 2 -c alltoallv --gen file:name=pattern.ini@nrep=2 -n 2 --check --csv pattern.csv
succeeds diff <(cut -d, -f1-5 "$old/pattern.csv") <(cut -d, -f1-5 pattern.csv)
