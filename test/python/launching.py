"""Runs Python programs as a user would, from the top of the source tree."""

import os
import subprocess
import sys
from pathlib import Path

SOURCE = Path(__file__).parents[2]


def python(*arguments, under=(), **environment):
    return subprocess.run(
        [*under, sys.executable, *arguments],
        env={**os.environ, "PYTHONDONTWRITEBYTECODE": "1", **environment},
        cwd=SOURCE,
        capture_output=True,
        text=True,
        timeout=300,
        check=False,
    )


def torchrun(*arguments, ranks=2, **keywords):
    """One thread each, since OpenMP's spin for each other on a busy machine."""
    loopback = ["--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"]
    environment = {"GLOO_SOCKET_IFNAME": "lo", "UCX_NET_DEVICES": "lo", "OMP_NUM_THREADS": "1"}
    launcher = ["-m", "torch.distributed.run", f"--nproc-per-node={ranks}", *loopback]
    result = python(*launcher, *arguments, **environment, **keywords)
    assert result.returncode == 0, result.stderr
    return result
