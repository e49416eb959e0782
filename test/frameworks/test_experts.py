"""Runs the programs that check Mixture-of-Experts frameworks against one process."""

import importlib.metadata
import importlib.util
import os
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from packaging.version import Version

# Each one's distribution, and the version that its program was written for.
FRAMEWORKS = {
    "megatron": ("megatron-core", "0.21"),
    "torchtitan": ("torchtitan", "0.4"),
    "transformers": ("transformers", "5.27"),
    "vllm": ("vllm", "0.36"),
}


@pytest.mark.parametrize("framework", FRAMEWORKS)
def test_a_split_layer_matches_one_process(framework):
    name, oldest = FRAMEWORKS[framework]
    if not importlib.util.find_spec(framework) or (
        Version(importlib.metadata.version(name)) < Version(oldest)
    ):
        pytest.skip(f"this needs {name} {oldest}")
    loopback = ["--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"]
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=4", *loopback]
    program = Path(__file__).with_name(f"{framework}_experts.py")
    subprocess.run(
        [*torchrun, program, "cuda" if torch.cuda.is_available() else "cpu"],
        env={**os.environ, "GLOO_SOCKET_IFNAME": "lo", "UCX_NET_DEVICES": "lo"},
        timeout=600,
        check=True,
    )
