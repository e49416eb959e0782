#!/usr/bin/env bash
# ucc_perftest's channel operations run and check on both routes, and refuse what they cannot do.
source "$(dirname "$0")/../tools/expect.sh"
perftest=$STRETTO_PREFIX/bin/ucc_perftest

checks() { # ROUTE
  succeeds "$perftest" --np 2 -c channel_push --fifo-depth 16 --pushers 3 -n 1 -w 0
  prints '^Results: +checked$' "^ +1( +[0-9.]+){2} +$1$" "^ +3( +[0-9.]+){2} +$1$"
  succeeds "$perftest" --np 2 -c channel_put -b 9 -e 90000 -f 10000 -n 1 -w 0 --check
  prints '^Results: +checked$' "^ +9( +[0-9.]+){4}% +$1$" "^ +90000( +[0-9.]+){4}% +$1$"
}

checks node
if [[ -e $STRETTO_PREFIX/lib/ucc/libucc_tl_ucp.so ]]; then UCC_NODE_MAP=0,1 checks network; fi

refuses() { # PATTERN FLAG...
  exits 2 "$perftest" "${@:2}"
  prints "^ucc_perftest: .*$1"
}

refuses 'needs 2 ranks, not 3' --np 3 -c channel_put
refuses 'power of two' --np 2 -c channel_push --fifo-depth 3
refuses '--pushers needs' --np 2 -c channel_put --pushers 3
