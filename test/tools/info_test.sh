#!/usr/bin/env bash
# ucc_info's flags, and that what it lists is what the library takes.
source "$(dirname "$0")/expect.sh"
info=$STRETTO_PREFIX/bin/ucc_info

succeeds "$info" -v
prints '^# UCC version=1\.8\.0 revision ' '^# Configured with:' '^# Components:.* tl/shm'
prints_times 0 'Not loaded'
succeeds "$info" -b
prints '^#define PACKAGE_NAME "Stretto"$' '^# Components:'
succeeds "$info" -s
prints '^Default TLs scores:.* self=50 .*shm=30'

succeeds env UCC_LOG_LEVEL=error "$info" -c
prints '^UCC_LOG_LEVEL=error$' '^UCC_TL_SHM_TUNE=$'
prints_times 0 '^#|COUNTER_START'
succeeds "$info" -cf
prints '^# .+' '^UCC_TLS='
exits 1 env UCC_LOG_LEVEL=loud "$info" -c
prints 'loud.*warn'

# The page has a row for each setting, at its default whatever the environment says.
succeeds "$info" -ca
prints '^UCC_COUNTER_START='
settings=$(grep -c '^UCC_' "$output")
succeeds env UCC_LOG_LEVEL=error "$info" --markdown
prints_times "$settings" '^\| .UCC_\w+. (\|([^|\\]|\\.)+){3}\|$'
prints '^## tl/shm$' '^\| .UCC_LOG_LEVEL. \| .warn. \|'
if grep -q '^## tl/cuda$' "$output" && grep -q '^## tl/mlx5$' "$output" && grep -q '^## tl/ucp$' "$output"; then
  mv "$output" "$scratch/page"
  diff "$STRETTO_SOURCE/docs/reference/settings.md" "$scratch/page" >"$output" ||
    fail "docs/reference/settings.md is not what ucc_info --markdown prints"
fi

# Each of an operation's numbers selects the algorithm that is listed with it.
succeeds "$info" -A
prints '^tl/shm algorithms:$' '^  Reduce_scatterv$' '\(runs as \w+\)$'
sed -n '/^tl\/shm/,/^$/p' "$output" | awk '/^  [A-Z]/ { op = $1 } op == "Allreduce" && $2 == ":" && !/runs as/ { print $1, $3 }' >"$scratch/listed"
(($(wc -l <"$scratch/listed") > 2)) || fail "tl/shm lists too few algorithms for allreduce"
while read -r number name; do
  succeeds env UCC_TLS=shm UCC_TL_SHM_TUNE="allreduce:@$number" "$STRETTO_PREFIX/bin/ucc_perftest" --np 2 -b 2 -n 1 -w 0
  prints " tl/shm $name\$"
done <"$scratch/listed"

cp -r "$STRETTO_PREFIX" "$scratch/install"
echo 'not a library' >"$scratch/install/lib/ucc/libucc_tl_broken.so"
succeeds "$scratch/install/bin/ucc_info" -v
prints '^# Not loaded: .*libucc_tl_broken\.so' '^# Components:.* tl/shm'

succeeds "$info" -h
prints '^Usage: ucc_info'
for arguments in '' -x '-v extra'; do
  # shellcheck disable=SC2086  # They are meant to be split.
  exits 2 "$info" $arguments
  prints '^Usage: ucc_info'
done
