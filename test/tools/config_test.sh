#!/usr/bin/env bash
# Which ucc.conf is read, that real teams follow its sections, and that --explain says the same.
source "$(dirname "$0")/expect.sh"
cd "$scratch"
cp -r "$STRETTO_PREFIX" install
mkdir -p install/share home
info=$scratch/install/bin/ucc_info
perftest=("$scratch/install/bin/ucc_perftest" -n 1 -w 0 --check)
export HOME=$scratch/home
unset UCC_CONFIG_FILE

reads() { # RADIX [VARIABLE=VALUE...]
  succeeds env "${@:2}" "$info" -c
  prints "^UCC_TL_SHM_KN_RADIX=$1\$"
}
reads 4
echo UCC_TL_SHM_KN_RADIX=5 >install/share/ucc.conf
reads 5
echo UCC_TL_SHM_KN_RADIX=6 >home/ucc.conf
reads 6
prints "^# Read from $HOME/ucc.conf\$"
echo UCC_TL_SHM_KN_RADIX=7 >'a file'
reads 7 UCC_CONFIG_FILE='a file'
reads 8 UCC_CONFIG_FILE='a file' UCC_TL_SHM_KN_RADIX=8
reads 4 UCC_CONFIG_FILE=
reads 4 UCC_CONFIG_FILE=absent
prints 'WARN.*there is no file absent'
reads 4 UCC_CONFIG_FILE= UCC_UCX_TLS=tcp
prints_times 0 UCC_UCX_TLS

refuses() { # FILE PATTERN
  exits 1 env UCC_CONFIG_FILE="$1" "$info" -c
  prints "$2"
}
printf '\xff\xfeU\0C\0' >wide
refuses wide 'wide .*not UTF-16'
refuses /dev/zero 'over the limit of 1 MiB'
refuses home 'Is a directory'
printf '[team_size=999]\nUCC_TL_SHM_TUNE=allreduce:@rign\n' >typo
refuses typo "typo:2: UCC_TL_SHM_TUNE: bad rule 'allreduce:@rign'"

# In the manner of a site's file for upstream UCC.
cat >home/ucc.conf <<'END'
UCC_CL_BASIC_TLS=^sharp,nccl
UCC_CL_HIER_NODE_SBGP_TLS=^sharp,nccl
UCC_TL_SHM_TUNE=allreduce:@dbt#bcast:@dbt

[team_size=3 ppn=3 nnodes=1]
UCC_TL_SHM_TUNE=allreduce:0-1k:@0#allreduce:1k-inf:@1
[vendor=fujitsu model=a64fx team_size=3 sock=12 nnodes=1]
UCC_TL_UCP_ALLREDUCE_SRA_KN_RADIX=0-64k:host:4,64k-inf:host:8
UCC_TL_SHM_TUNE=allreduce:@ring
[team_size=3 ppn=1-2 nnodes=2]
UCC_TL_UCP_TUNE=allreduce:@ring:inf
END
succeeds "$info" -c
prints '^# No effect here: .*ucc.conf:8: UCC_TL_UCP_ALLREDUCE_SRA_KN_RADIX$' '^\[team_size=3 ppn=3 nnodes=1\]$'
prints_times 0 ' WARN: '

chooses() { # CHOICE OPERATION BYTES RANKS NODES
  succeeds "${perftest[@]}" -c "$2" -d int8 -b "$3" -e "$3" --np "$4"
  prints " $1\$"
  succeeds "$info" --explain "$2" --size "$3" --ranks "$4" --nodes "$5"
  prints "^  1\\. $1, score "
}
chooses 'tl/shm dbt' allreduce 8 2 1
chooses 'tl/shm dbt' bcast 8 3 1
chooses 'tl/shm knomial' allreduce 1023 3 1
chooses 'tl/shm sra_knomial' allreduce 1024 3 1
prints "^       score from the transport's default" "algorithm from .*ucc.conf:6: UCC_TL_SHM_TUNE, rule 'allreduce:1k-inf:@1'" \
  "algorithm from the defaults of tl/shm, rule " "ucc.conf:3: .*'allreduce:@dbt': overruled by .*ucc.conf:6:" \
  '^  tl/self: it does not serve a team of this shape$'
UCC_TL_SHM_TUNE=bcast:@sag_knomial chooses 'tl/shm one_round' allreduce 8 3 1
succeeds "$info" --explain allreduce --ranks 3 --vendor fujitsu --model a64fx --sock 3
prints '^  1\. tl/shm knomial'
succeeds env OMPI_UCC_TL_SHM_TUNE=0 UCC_TLS=^ucp,cuda "$info" --explain bcast --prefix OMPI
prints 'None, so the call is refused' "^  tl/shm: score 0 from OMPI_UCC_TL_SHM_TUNE, rule '0'$"
succeeds env UCC_TLS=^self "$info" --explain bcast --ranks 1 --memory rocm
prints '^  tl/self: excluded by UCC_TLS=\^self$' '^  tl/shm: it has no bcast on rocm memory$'
succeeds env UCC_TL_CUDA_TUNE=0 "$info" --explain bcast --memory cuda
prints 'None, so the call is staged' '^Candidates for host memory' '^  1\. tl/shm dbt'
if has_transport cuda; then
  succeeds "$info" --explain alltoall --memory cuda --assume-devices
  prints '^  1\. tl/cuda '
  succeeds "$info" --explain allreduce --memory cuda --assume-devices --size 32k --ranks 3
  prints '^  1\. tl/cuda one_shot'
  succeeds "$info" --explain allreduce --memory cuda --assume-devices --size 32k --ranks 8
  prints '^  1\. tl/cuda two_shot'
fi
for arguments in '--explain alreduce' '--explain bcast --size lots' '--explain bcast --nodes 3' '--size 8'; do
  # shellcheck disable=SC2086  # They are meant to be split.
  exits 2 "$info" $arguments
  prints '^ucc_info: --(explain does not take|size takes|nodes takes|size goes with)'
done

has_transport ucp || skip "teams on several nodes need UCX; the rest passed"
UCC_NODE_MAP=0,0,1 chooses 'tl/ucp ring' allreduce 8 3 2
UCC_NODE_MAP=0,0,1,1 chooses 'tl/hier rab' allreduce 8 4 2
