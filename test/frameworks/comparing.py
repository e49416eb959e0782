"""Runs a training program on two ranks, with gloo and with Stretto, and compares what it learns.

Each framework's file is both the test and the program, which knows nothing of Stretto.
"""

import importlib.util
import os
import subprocess
import sys
from pathlib import Path

import pytest
import torch
import torch.distributed as dist
from torch import nn

STRETTO_RUN = Path(os.environ["STRETTO_PREFIX"], "bin", "stretto-run")
ENVIRONMENT = {
    "GLOO_SOCKET_IFNAME": "lo",
    "UCX_NET_DEVICES": "lo",
    "OMP_NUM_THREADS": "1",
    "HF_HUB_OFFLINE": "1",
    "PYTHONDONTWRITEBYTECODE": "1",
}
ON_CPU = {**ENVIRONMENT, "CUDA_VISIBLE_DEVICES": ""}


def torchrun(ranks):
    loopback = ["--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"]
    return ["-m", "torch.distributed.run", f"--nproc-per-node={ranks}", *loopback]


TORCHRUN = torchrun(2)


def needs(*packages):
    absent = [name for name in packages if importlib.util.find_spec(name) is None]
    return pytest.mark.skipif(bool(absent), reason=f"this Python lacks {', '.join(absent)}")


def new_model():
    torch.manual_seed(0)
    return nn.Sequential(nn.Linear(8, 16), nn.Tanh(), nn.Linear(16, 1))


def new_data():
    inputs = torch.randn(64, 8, generator=torch.Generator().manual_seed(1))
    return torch.utils.data.TensorDataset(inputs, inputs.sum(1, keepdim=True))


def save(losses, weights):
    """Ends the program, whose working folder is the test's."""
    backend = type(dist.group.WORLD._get_backend(torch.device("cpu"))).__module__
    torch.save((backend, losses, weights), f"rank{dist.get_rank()}.pt")


def train(folder, program, arguments, launcher, is_stretto):
    folder.mkdir()
    result = subprocess.run(
        [*[STRETTO_RUN] * is_stretto, sys.executable, *launcher, program, *arguments],
        env={
            **os.environ,
            **ON_CPU,
            "PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}",
        },
        cwd=folder,
        capture_output=True,
        text=True,
        timeout=600,
        check=False,
    )
    assert result.returncode == 0, result.stderr[-4000:]
    assert result.stderr.count("stands in for gloo") == is_stretto
    backends, losses, weights = zip(
        *(torch.load(folder / f"rank{rank}.pt") for rank in range(2)), strict=True
    )
    assert [backend == "stretto._C" for backend in backends] == [is_stretto] * 2
    return losses, weights


def check_against_gloo(folder, program, *arguments, launcher=TORCHRUN):
    """A sum of two terms has one order, so the results must be equal to the bit."""
    expected = train(folder / "gloo", program, arguments, launcher, is_stretto=False)
    losses, weights = train(folder / "stretto", program, arguments, launcher, is_stretto=True)
    assert sum(losses[0][-4:]) < sum(losses[0][:4])
    torch.testing.assert_close(weights[0], weights[1], rtol=0, atol=0)
    torch.testing.assert_close((losses, weights), expected, rtol=0, atol=0)
