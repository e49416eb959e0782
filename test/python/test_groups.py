"""Subgroups, meshes and their history."""

import copy
import json
import os
import re
import signal
import warnings
from datetime import timedelta

import pytest
import torch
import torch.distributed as dist
import torch.distributed._functional_collectives as functional
from torch.distributed.device_mesh import init_device_mesh

import stretto
from launching import torchrun
from rig import OUTLIVING, Ranks, ones


@pytest.mark.ranks(4)
def test_subgroups_and_meshes(world):
    def sum_of_ranks(group):
        tensor = ones(world) * world.rank
        dist.all_reduce(tensor, group=group)
        return tensor[0].item()

    for members in [[1, 2, 3], [0], [0, 3]]:
        group = dist.new_group(members)
        if world.rank in members:
            assert sum_of_ranks(group) == sum(members)
            dist.destroy_process_group(group)

    mesh = init_device_mesh(world.device.type, (2, 2), mesh_dim_names=("across", "within"))
    assert dist.get_backend(mesh.get_group("within")) == "stretto"
    assert sum_of_ranks(mesh.get_group("within")) == [1, 1, 5, 5][world.rank]
    total = functional.all_reduce(ones(world) * world.rank, "sum", mesh["across"])
    assert total[0].item() == [2, 4, 2, 4][world.rank]


@pytest.mark.ranks(4, nodes="0011")
def test_across_nodes(world):
    tensor = torch.arange(100_000.0, device=world.device)
    total, mixed = tensor.clone(), torch.empty_like(tensor)
    work = dist.all_reduce(total, async_op=True)
    dist.all_to_all_single(mixed, tensor)
    work.wait()
    assert torch.equal(total, 4 * tensor)
    assert torch.equal(mixed, tensor.chunk(4)[world.rank].repeat(4))
    peer = (world.rank + 2) % 4
    messages = [(dist.irecv, mixed, peer), (dist.isend, tensor + world.rank, peer)]
    for work in dist.batch_isend_irecv([dist.P2POp(*message) for message in messages]):
        work.wait()
    assert torch.equal(mixed, tensor + peer)
    assert re.search("tl/(hier|ucp)", stretto.history())


@pytest.mark.ranks(2, devices=["cpu"])
def test_history_shows_recent_calls(world):
    dist.all_to_all_single(ones(world), ones(world))
    assert "alltoall" in stretto.history()
    assert "alltoall" in str(json.loads(stretto.history(json=True)))
    with pytest.raises(ValueError, match="backend is gloo"):
        stretto.history(world.gloo)


@pytest.mark.ranks(2, devices=["cpu"])
def test_another_backends_options_are_not_ignored_in_silence(world):
    with pytest.warns(UserWarning, match="ignores pg_options"):
        group = dist.new_group(pg_options=dist.ProcessGroupGloo._Options())
    dist.destroy_process_group(group)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        group = dist.new_group(pg_options=dist.group.WORLD._get_backend(world.device).options)
    assert not [each for each in caught if "ignores" in str(each.message)]
    dist.destroy_process_group(group)


def split_in_two(world):
    store = dist.PrefixStore("again", dist.group.WORLD.get_group_store())
    dist.destroy_process_group()
    options = {"store": store, "rank": world.rank, "world_size": world.size}
    if world.device.type == "cuda":  # With a device, torch makes meshes by splitting.
        dist.init_process_group("stretto", device_id=world.device, **options)
        group = init_device_mesh("cuda", (2, 2)).get_group(0)
        dist.new_group([0])
    else:
        dist.init_process_group("stretto", **options)
        settings = copy.deepcopy(dist.group.WORLD._get_backend(world.device).options)
        group = dist.group.WORLD.split_group([world.rank % 2, world.rank % 2 + 2], opts=settings)
    tensor = ones(world) * world.rank
    group.allreduce(tensor).wait()
    dist.barrier()
    return tensor[0].item()


def test_a_world_can_be_made_again_and_split(device):
    with Ranks(4) as ranks:
        ranks.form_world(4)
        assert ranks.run(split_in_two, device) == [2, 4, 2, 4]


RESTARTED_PROGRAM = """
import datetime, os, signal, stretto, torch, torch.distributed as dist

# The first attempt lacks rank 1, and the second lacks rank 0 in a later group.
attempt, rank = int(os.environ["TORCHELASTIC_RESTART_COUNT"]), int(os.environ["RANK"])
for step, form in enumerate([dist.init_process_group, dist.new_group]):
    if step == attempt and rank == 1 - attempt:
        signal.pause()
    timeout = datetime.timedelta(seconds=0.5 if step == attempt else 60)
    group = form(backend="stretto", timeout=timeout)
total = torch.ones(1)
dist.all_reduce(total, group=group)
if rank == 0:
    print(attempt, total.item())
"""


def test_a_restarted_job_is_not_held_up_by_groups_that_were_half_made(tmp_path):
    (tmp_path / "job.py").write_text(RESTARTED_PROGRAM)
    result = torchrun("--max-restarts=2", tmp_path / "job.py")
    assert result.stdout == "2 2.0\n"
    assert "waiting for rank 1" in result.stderr and "waiting for rank 0" in result.stderr


def abort_and_begin_again(world):
    store = dist.PrefixStore("again", dist.group.WORLD.get_group_store())
    group = dist.new_group([0, 1])
    store.set(f"formed {world.rank}", "")
    store.wait(["formed 0", "formed 1"])
    # Some releases of torch abort the world in this way, and others without the batch.
    with dist._coalescing_manager(group, world.device):
        group.abort()
    dist.distributed_c10d._abort_process_group()
    assert not dist.is_initialized()
    dist.init_process_group("stretto", store=store, rank=world.rank, world_size=world.size)
    tensor = ones(world)
    dist.all_reduce(tensor)
    return tensor[0].item()


def test_a_world_can_be_aborted_and_made_again(device):
    with Ranks(2) as ranks:
        ranks.form_world(2)
        assert ranks.run(abort_and_begin_again, device) == [2, 2]


def shrink_twice(world):
    def sum_of_ranks(group=None):
        tensor = ones(world) * world.rank
        dist.all_reduce(tensor, group=group)
        return tensor[0].item()

    group = dist.new_group([1, 2, 3])
    if world.rank in (1, 3):
        group = dist.shrink_group([1], group)
        assert dist.get_process_group_ranks(group) == [1, 3]
        assert sum_of_ranks(group) == 4
    dist.barrier(world.gloo)
    if world.rank == 1:
        os.kill(os.getpid(), signal.SIGKILL)
    with pytest.raises(dist.DistBackendError, match=r"rank 1\b"):
        dist.barrier()

    dist.shrink_group([1], shrink_flags=dist.distributed_c10d.SHRINK_ABORT)
    assert sum_of_ranks() == sum_of_ranks(dist.new_group()) == 5
    model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(1, 1).to(world.device))
    model(ones(world, 1) * dist.get_rank()).backward()
    assert model.module.weight.grad == 1
    return dist.get_rank(), dist.get_world_size()


def test_groups_shrink_and_go_on_without_a_dead_rank(device):
    with Ranks(4, environment=OUTLIVING) as ranks:
        ranks.form_world(4)
        assert ranks.run(shrink_twice, device, dying=[1]) == [(0, 3), None, (1, 3), (2, 3)]


@pytest.mark.ranks(2, devices=["cuda"])
def test_a_group_with_a_device_is_ready_for_capture(world):
    group, tensor = dist.new_group(device_id=world.device), ones(world)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        dist.all_reduce(tensor, group=group)
    graph.replay()
    assert (tensor == 2).all()
    del graph
    dist.destroy_process_group(group)


@pytest.mark.ranks(2, devices=["cpu"])
def test_torchs_own_setter_changes_the_timeout(world):
    group = dist.new_group()
    dist.distributed_c10d._set_pg_timeout(timedelta(seconds=7), group)
    assert group._get_backend(world.device).options._timeout == timedelta(seconds=7)
    dist.destroy_process_group(group)
