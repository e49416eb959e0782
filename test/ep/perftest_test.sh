#!/usr/bin/env bash
# ucc_perftest's dispatch and combine run and check each of their options, and refuse the rest.
source "$(dirname "$0")/../tools/expect.sh"
perftest=$STRETTO_PREFIX/bin/ucc_perftest
export UCC_TLS=shm

checks() { # FLAG...
  succeeds "$perftest" --np 2 --tokens 50 --hidden 264 -n 2 -w 1 --check "$@"
  prints '^Results: +checked$' '^Algorithm: +tl/shm direct' '^ +50( +[0-9.]+){6}%$'
}

# With top-2 of 2 experts, every token crosses: 50 rows of 264 bytes and 3 scales.
checks -c dispatch --payload fp8 --top-k 2 --experts 2 --column-major-scales
prints '^Remote bytes per rank: +13800$' 'after plan'
checks -c dispatch --payload cast-ue8m0 --layout by-expert --alignment 8 --sizing exact
checks -c dispatch --payload cast --layout slabs --skew 2 --reuse-plan --library-memory
checks -c combine --seed 7
checks -c combine --payload fp16 --layout by-expert --weighted

# Between two nodes, each of those tokens crosses the network once.
if "$STRETTO_PREFIX/bin/ucc_info" -v | grep -q ucp; then
  UCC_TLS=ucp UCC_NODE_MAP=0,1 succeeds "$perftest" --np 2 --tokens 50 --hidden 264 -n 2 -w 1 \
    --check -c combine --top-k 2 --experts 2
  prints '^Network bytes: +52800, and 52800 with' '^Plain messages: .* [0-9.]+% of that$'
else
  echo "skipped the network's lines: this build has no UCX"
fi

refuses() { # PATTERN FLAG...
  exits 2 "$perftest" "${@:2}"
  prints "^ucc_perftest: .*$1"
}

refuses 'multiple of the 3 ranks' --np 3 -c dispatch --experts 256
refuses 'only 4 experts' -c dispatch --experts 4
refuses 'slabs needs --sizing capacity' -c dispatch --layout slabs --sizing exact
refuses '--graph needs -m cuda' -c dispatch --graph
refuses '--alignment needs' -c dispatch --alignment 128
refuses '--weighted needs' -c combine --weighted
refuses '--reuse-plan needs' -c combine --reuse-plan
refuses 'with scales' -c dispatch --column-major-scales
refuses 'not fp8' -c combine --payload fp8
refuses '-m host or -m cuda' -c combine -m cuda-mng
