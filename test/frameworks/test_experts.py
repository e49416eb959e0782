"""Runs the programs that check Mixture-of-Experts frameworks against one process."""

import importlib.metadata
import importlib.util
import os
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from comparing import ENVIRONMENT, STRETTO_RUN, torchrun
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
    program = Path(__file__).with_name(f"{framework}_experts.py")
    device = "cuda" if torch.cuda.is_available() else "cpu"
    result = subprocess.run(
        [STRETTO_RUN, sys.executable, *torchrun(4), program, device],
        env={**os.environ, **ENVIRONMENT},
        capture_output=True,
        text=True,
        timeout=600,
        check=False,
    )
    assert result.returncode == 0, result.stderr[-4000:]
    assert result.stderr.count("stands in for gloo") == 1
    assert result.stdout.count(": right") >= 4
