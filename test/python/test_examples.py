"""The examples, started as their first lines say."""

import re

import pytest

from launching import torchrun


def run_example(name, ranks, device, *arguments):
    return torchrun(
        f"contrib/examples/{name}", f"--device={device}", *arguments, ranks=ranks
    ).stdout


def test_layer_checks_itself(device):
    assert "8 experts on 2 ranks" in run_example("moe_layer.py", 2, device)


def test_training_learns_alike_on_any_number_of_ranks(device):
    alone, shared = (
        [float(loss) for loss in re.findall(r"loss (\S+)", run_example("train_moe.py", *run))]
        for run in [(1, device, "--steps=20"), (2, device, "--steps=20")]
    )
    assert len(shared) == 3 and shared[-1] < 0.75 * shared[0]
    assert shared == pytest.approx(alone, abs=2e-3 if device == "cpu" else 5e-2)


def test_timed_variants_agree(device):
    sizes = "--tokens=32 --hidden=64 --inner=32 --experts=8 --top-k=2 --rounds=1"
    assert run_example("time_moe.py", 2, device, *sizes.split()).count(" us (") == 6
