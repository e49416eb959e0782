#!/usr/bin/env bash
# ucc_perftest gets right results through tl/mlx5 on model NICs, and so does the owner's check.
here=$(dirname "$0")
source "$here/../tools/expect.sh"
source "$here/model.sh"
perftest=$STRETTO_PREFIX/bin/ucc_perftest

while read -r nodes node_ranks connection; do
  use_case "$nodes" "$node_ranks" "$connection"
  succeeds "$nic_model" "${shape[@]}" -- \
    "$perftest" --np "$ranks" -c alltoall -d uint8 -b 2 -e 128k -f 4 -n 1 -w 0 --check
  transposed=4
  if [[ $node_ranks == 1 ]]; then transposed=0; fi
  prints_times "$transposed" ' tl/mlx5 transpose'
  prints_times $((9 - transposed)) ' tl/mlx5 key_to_key'
  prints '^Check: [0-9]+ calls were right' ' 0 leaked objects'
  # For each size, ucc_perftest times one call and checks three.
  model_ran "$nodes" "$node_ranks" "$connection" $((4 * transposed))
done < <(cases)

exits 2 "$nic_model" --nodes 3 --ranks 4,6 -- true
prints 'lists 2 nodes, but --nodes is 3'

unset UCC_TL_MLX5_DC_THRESHOLD
export NODE_RANKS=2 CALLS=2
here=$(realpath "$here")
cd "$scratch"
succeeds "$nic_model" --roce -- "$here/check_nic" "$perftest"
prints_times 7 '^ok '
prints "^skipped a leader for each"
succeeds "$nic_model" --nics 2 -- "$here/check_nic" "$perftest"
prints_times 8 '^ok '
exits 1 "$nic_model" --no-transpose --no-wait -- "$here/check_nic" "$perftest"
prints_times 4 '^FAILED '
prints '^FAILED  wait-on-data' '^FAILED  the transpose unit' '^FAILED  DC'

# One wrong guess about the NIC fails only the checks that rest on it.
exits 1 "$nic_model" --wrong-transpose -- "$here/check_nic" "$perftest"
prints_times 3 '^FAILED '
prints '^FAILED  the transpose unit' '^FAILED  odd element sizes' '^FAILED  DC'
exits 1 "$nic_model" --wrong-wait -- "$here/check_nic" "$perftest"
prints_times 1 '^FAILED '
prints '^FAILED  wait-on-data' 'ended a wait before its counter was full'
