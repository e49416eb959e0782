#!/usr/bin/env bash
# Includes point one way, as docs/internals/architecture.md says.
source "$(dirname "$0")/../tools/expect.sh"
cd "$STRETTO_SOURCE"

# Each line is a part, and the parts that it may include. Those bring what they may include.
cat >"$scratch/order" <<'END'
base
topo base
memory base
config topo
select config memory
core select
ep core
proxy core
algorithms ep
api ep proxy
components/cuda core
components/* algorithms proxy components/cuda
launch base
info core
perf api launch components/tl/cuda
END

# Reads lines of `grep -H`, and prints those that go against the order.
# shellcheck disable=SC2016  # The fields are awk's.
check=(awk -F '[ :"]+' '
  function part_of(path,    word) {
    sub(/^(src|tools)\//, "", path)
    split(path, word, "/")
    if (word[1] != "components") return word[1]
    return word[1] "/" word[2] (word[2] == "cuda" ? "" : "/" word[3])
  }
  NR == FNR { for (i = 2; i <= NF; i++) below[$1] = below[$1] " " $i below[$i]; next }
  $3 ~ /\// {
    from = part_of($1)
    allowed = below[from ~ /^components\/(tl|mc)\// ? "components/*" : from]
    if (!index(" " from allowed " ", " " part_of($3) " ")) print $1 " includes " $3
  }' "$scratch/order")

grep -rE '^#include "' src tools --include='*.'{h,cpp,cu,cuh} >"$scratch/includes"
succeeds "${check[@]}" "$scratch/includes"
prints_times 0 .

printf '%s:#include "%s"\n' src/base/a.h core/task.h src/core/a.h components/tl/shm/link.h \
  src/core/a.h proxy/proxy.h src/components/tl/ucp/a.h components/tl/shm/link.h \
  src/components/tl/ucp/a.h api/handles.h src/api/a.h launch/member.h src/new/a.h base/log.h >"$scratch/wrong"
succeeds "${check[@]}" "$scratch/wrong"
prints_times 7 ' includes '

# The installed headers and the Python package stand on the public interface alone.
exits 1 grep -rE '^#include "(\.\.|algorithms|api|base|components|config|core|memory|proxy|select|topo)/' \
  include python --include='*.'{h,hpp,cpp}
