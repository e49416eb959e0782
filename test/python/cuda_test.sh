#!/usr/bin/env bash
source "$(dirname "$0")/pytest.sh"

nvidia-smi --list-gpus >/dev/null 2>&1 || skip "this machine has no GPU"
"$STRETTO_PYTHON" -c 'import sys, torch; sys.exit(not torch.cuda.is_available())' ||
  skip "the torch of $STRETTO_PYTHON cannot use the GPU"
run_pytest cuda
