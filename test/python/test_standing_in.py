"""Programs that name gloo, NCCL and DeepEP, or name Stretto without importing it."""

import os
import shutil
from pathlib import Path

import pytest
import torch.distributed as dist

import stretto
import stretto_autoload
from launching import python, torchrun
from rig import Ranks, ones

UNCHANGED_PROGRAM = """
import os, torch, torch.distributed as dist

def work(index, rank):
    dist.init_process_group("gloo", f"file://{__file__}.store", rank=rank, world_size=2)
    total = torch.ones(1)
    dist.all_reduce(total)
    backend = dist.group.WORLD._get_backend(total.device)
    print(f"{type(backend).__module__} {total.item()}", flush=True)
    dist.destroy_process_group()

if __name__ == "__main__":
    rank = int(os.environ["RANK"])
    torch.multiprocessing.spawn(work, (rank,)) if rank else work(0, rank)
"""

PLAIN_PROGRAM = """
import importlib.util, sys, torch, torch.distributed as dist

def start(backend):
    dist.init_process_group(backend, store=dist.HashStore(), rank=0, world_size=1)
    group = dist.group.WORLD
    kind = type(group._get_backend(torch.device("cpu")))
    print(kind.__name__, group.name(), "stretto" in sys.modules)
    dist.destroy_process_group()

assert importlib.util.find_spec("deep_ep") is None
for backend in ("cpu:gloo", "stretto", "cpu:gloo", "cpu:stretto"):
    start(backend)
"""

DEEP_EP_FIRST = """
import importlib.util, site, sys
site.addsitedir(sys.argv[1])
assert importlib.util.find_spec("deep_ep") and "torch" not in sys.modules
from deep_ep.buffer import Buffer
import deep_ep, deep_ep.utils, stretto.deep_ep
assert deep_ep is stretto.deep_ep and Buffer is deep_ep.Buffer
assert sys.modules["deep_ep.utils"] is sys.modules["stretto.deep_ep.utils"]
assert importlib.util.find_spec("deep_ep.absent") is None
has_hybrid = bool(importlib.util.find_spec("stretto.deep_ep.hybrid_ep_cpp"))
assert bool(importlib.util.find_spec("hybrid_ep_cpp")) == has_hybrid
"""


def test_stretto_run_serves_an_unchanged_program_and_its_workers(tmp_path):
    prefix = os.environ.get("STRETTO_PREFIX")
    run = f"{prefix}/bin/stretto-run" if prefix else shutil.which("stretto-run")
    if run is None:
        pytest.skip("stretto-run is neither in STRETTO_PREFIX nor on the PATH")
    (tmp_path / "train.py").write_text(UNCHANGED_PROGRAM)
    result = torchrun(tmp_path / "train.py", under=[run])
    assert result.stdout.count("stretto._C 2.0") == 2
    assert result.stderr.count("stands in for gloo") == 1
    assert "stretto-run:" not in result.stderr


def test_without_the_variable_only_the_name_stretto_loads_it():
    result = python("-c", PLAIN_PROGRAM, GLOO_SOCKET_IFNAME="lo", UCX_NET_DEVICES="lo")
    assert [line for line in result.stdout.splitlines() if not line.startswith("[Gloo]")] == [
        "ProcessGroupGloo gloo False",
        "Backend custom True",
        "ProcessGroupGloo gloo True",
        "Backend custom True",
    ], result.stderr
    assert "stands in" not in result.stderr


def test_deep_ep_may_be_imported_before_torch():
    result = python("-c", DEEP_EP_FIRST, Path(stretto.__file__).parents[1], STRETTO_TORCH="y")
    assert result.returncode == 0, result.stderr


def test_a_bad_value_of_the_variable_is_named(monkeypatch):
    monkeypatch.setenv("STRETTO_TORCH", "nccl")
    with pytest.raises(ValueError, match="STRETTO_TORCH is 'nccl', but must be y or n"):
        stretto_autoload.stands_in()


def make_groups_by_other_names(world):
    for name, devices in [
        ("gloo", {"cpu", "cuda"}),
        ("nccl", {"cuda"}),
        ("cpu:gloo,cuda:nccl", {"cpu", "cuda"}),
    ]:
        group = dist.new_group(backend=name)
        assert dist.get_backend(group) == name
        assert dist.get_backend_config(group) == str(dist.BackendConfig(name))
        assert {device.type for device in group._device_types} == devices
        if world.device.type in devices:
            tensor = ones(world)
            dist.all_reduce(tensor, group=group)
            assert (tensor == 2).all()
            assert "allreduce" in stretto.history(group)
    return group._get_backend(world.device)._get_sequence_number_for_group()


def test_groups_keep_their_names_and_devices(device):
    with Ranks(2, environment={"STRETTO_TORCH": "y"}) as ranks:
        ranks.form_world(2)
        assert ranks.run(make_groups_by_other_names, device) == [1, 1]
