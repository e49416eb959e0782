#!/usr/bin/env bash
# The package keeps the names and arguments of 0.1.0, whose programs run.
source "$(dirname "$0")/../docs/pages.sh"
old=$STRETTO_SOURCE/test/compat/0.1.0
find_torch || skip "STRETTO_PYTHON does not name a Python that has torch"

PYTHONPATH=$STRETTO_BUILD/python "$STRETTO_PYTHON" "$old/../signatures.py" >"$scratch/signatures"
exits 1 grep -vxFf "$scratch/signatures" "$old/signatures"

succeeds torchrun --nproc-per-node 2 "$old/calls.py"
prints 'The calls were right'
succeeds torchrun --nproc-per-node 2 "$old/moe_layer.py"
prints '^8 experts on 2 ranks'
