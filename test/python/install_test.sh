#!/usr/bin/env bash
# Installs the package into a fresh environment, from a wheel made of the sdist and then from the
# committed tree's git URL, and runs an example on each. STRETTO_TEST_TORCH may pin torch.
source "$(dirname "$0")/pytest.sh"

[[ ${STRETTO_TEST_INSTALL:-n} == y ]] ||
  skip "installing with pip compiles everything twice more: set STRETTO_TEST_INSTALL=y"
export STRETTO_TEST_TIMEOUT=1800 UCX_NET_DEVICES=lo GLOO_SOCKET_IFNAME=lo
unset PYTHONPATH
cd "$scratch"
pip=venv/bin/pip

example_runs() {
  succeeds venv/bin/torchrun --nproc-per-node 2 --rdzv-backend c10d --rdzv-endpoint 127.0.0.1:0 \
    --local-addr 127.0.0.1 examples/train_moe.py --steps 20
  prints 'loss'
  succeeds venv/bin/stretto-run venv/bin/python -c 'import deep_ep, torch.distributed as dist
dist.init_process_group("gloo", store=dist.HashStore(), rank=0, world_size=1)'
  prints 'stands in for gloo'
  succeeds venv/lib/python3*/site-packages/stretto/bin/ucc_info -v
}

cp -r "$STRETTO_SOURCE/contrib/examples" .
succeeds "$STRETTO_PYTHON" -m venv venv
succeeds $pip install "${STRETTO_TEST_TORCH:-torch}" numpy build

succeeds venv/bin/python -m build --sdist --outdir . "$STRETTO_SOURCE"
succeeds $pip wheel --no-deps stretto-*.tar.gz
succeeds $pip install stretto-*.whl
example_runs

succeeds $pip uninstall --yes stretto
succeeds $pip install --no-cache-dir "git+file://$STRETTO_SOURCE"
example_runs
