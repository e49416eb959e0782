# shellcheck shell=bash
# What the tests of pip installs share: a fresh environment outside the checkout, and its checks.
source "$STRETTO_SOURCE/test/python/pytest.sh"

export STRETTO_TEST_TIMEOUT=3600 UCX_NET_DEVICES=lo GLOO_SOCKET_IFNAME=lo
unset PYTHONPATH LD_LIBRARY_PATH
cd "$scratch" || exit
cp "$STRETTO_SOURCE/contrib/examples/moe_layer.py" .
sed -n '/^# sum.py$/,/^```$/p' "$STRETTO_SOURCE/docs/quick-start.md" | grep -v '^```' >sum.py
succeeds "$STRETTO_PYTHON" -m venv venv
PATH=$scratch/venv/bin:$PATH

install_works() {
  local tool torchrun=(torchrun --nproc-per-node 2 --rdzv-backend c10d --rdzv-endpoint 127.0.0.1:0
    --local-addr 127.0.0.1)
  for tool in stretto-run stretto-report ucc_info ucc_perftest; do
    [[ $(type -P "$tool") == "$scratch/venv/bin/$tool" ]] || fail "the install has no $tool on the PATH"
  done
  succeeds "${torchrun[@]}" sum.py
  prints '^tensor\(\[3\]\)$'
  succeeds "${torchrun[@]}" moe_layer.py
  prints '^8 experts on 2 ranks'
  succeeds stretto-run python -c 'import deep_ep, torch.distributed as dist
dist.init_process_group("gloo", store=dist.HashStore(), rank=0, world_size=1)'
  prints 'stands in for gloo'
  succeeds ucc_info -v
  prints "$scratch/venv/.*/libucc.so.1"
  succeeds ucc_perftest --np 2 -c alltoall -n 5 --check
  prints ' tl/shm ' '^Check: [0-9]+ calls were right'
  succeeds stretto-report --help
}
