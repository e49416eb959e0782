# shellcheck shell=bash disable=SC2154
# The steps of test/verbs/run. Tests that are named for TCP run over verbs here.

# suite FOLDER FILTER
suite() { check "$2" "$gtest/$1/$1_tests" --gtest_filter="$2"; }
between_nodes() { suite ucp "Routes/Ucp.$1/tcp_between_nodes"; }
trials() { STRETTO_TEST_TRIALS=${STRETTO_TEST_TRIALS:-2} suite faults "Trials/*/$1"; }

perftest() {
  UCC_NODE_MAP=$1 check "nodes $*" ucc_perftest --np $((${#1} / 2 + 1)) --check -w 1 -n 2 "${@:2}"
}

step_collectives() {
  between_nodes 'EveryCollective*'
  perftest 0,0,1,1 -c allreduce -b 1 -e 128k -f 32
  perftest 0,0,1,1 -c alltoallv -b 1 -e 32k -f 32
}

step_protocols() {
  local test
  for test in CarriesEvery ASenderThatRunsAhead ALatePeer APeerThatHalts Cancelling DifferentLengths \
    ARankMayLeave Closing; do
    between_nodes "$test*"
  done
}

step_registration() {
  suite ucp 'RdmaResources.*:Routes/Ucp.ARegistration*/tcp_between_nodes'
  perftest 0,1 -c alltoall -M local -b 1k -e 256k -f 16
  perftest 0,1 -c allreduce -M global -b 1k -e 256k -f 16
}

step_experts() {
  suite ep '*.EveryOption*/hier:*.AnOverflow*/hier'
  suite ep 'RejoiningWithAStore.AReplaced*'
  perftest 0,1 -c dispatch --tokens 64
  perftest 0,1 -c combine --tokens 64
}

step_channels() {
  suite channels '*/cpu_network-*4GiB*:*SmallSegments*'
  suite channels '*.TwoWayWithLong*/cpu_gets:*.LongTransfers*/cpu_gets:*.DeadPeer*/cpu_gets'
}

# A forked child hides its parent's death from a NIC, so that test is left out.
step_kills() {
  between_nodes 'ADeadPeer*'
  between_nodes 'ASendToAPeerThatWent*'
  trials 'verbs*_kill'
  trials 'verbs*_stop'
}

step_link() {
  trials 'verbs*_cut_link'
  trials 'port_down*'
}
