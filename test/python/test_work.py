"""Asynchronous work, futures, messages, groups, and arguments that are refused."""

import copy
import json
import re
import threading
import time
import weakref
from datetime import timedelta

import pytest
import torch
import torch.distributed as dist
import torch.distributed._functional_collectives as functional
from torch.distributed.device_mesh import init_device_mesh

import stretto
from rig import Ranks
from stretto._teams import new_team, team_of

on_cpu = pytest.mark.ranks(2, devices=["cpu"])


def ones(world, count=4, **options):
    return torch.ones(count, **{"device": world.device, **options})


@pytest.mark.ranks(3)
def test_many_open_works_end_in_any_order(world):
    tensors = [ones(world, 1 + 977 * index) * index for index in range(40)]
    works = [dist.all_reduce(tensor, async_op=True) for tensor in tensors]
    for index in reversed(range(40)):
        assert works[index].wait()
        assert (works[index].get_future().wait()[0] == index * world.size).all()


@pytest.mark.ranks(2)
def test_work_moves_while_nobody_waits(world):
    tensor = ones(world, 4 << 20)
    work = dist.all_reduce(tensor, async_op=True)
    if world.rank == 0:
        while not work.is_completed():
            pass
    dist.barrier(world.gloo)  # Rank 1 is in here until rank 0 has all its data.
    work.wait()
    assert (tensor == 2).all()


@pytest.mark.ranks(2)
def test_barrier_ends_dropped_work(world):
    tensor = ones(world, 2 << 20)
    dist.all_reduce(tensor[::2], async_op=True)
    dist.barrier()
    assert (tensor.view(-1, 2).cpu() == torch.tensor([2, 1])).all()


@pytest.mark.ranks(2)
def test_a_callback_may_wait_for_another_collective(world):
    def reduce_again(future):
        return dist.all_reduce(future.value()[0], async_op=True).get_future().wait()[0] + 1

    # CUDA loads the kernel for `+` now. In the callback that would wait for the absent rank.
    tensor = ones(world, 100_000) + 0
    dist.all_reduce(tensor)
    if world.rank == 1:
        dist.recv(torch.empty(1), 0, world.gloo)
    future = dist.all_reduce(tensor, async_op=True).get_future().then(reduce_again)
    if world.rank == 0:
        dist.send(torch.empty(1), 1, world.gloo)
    assert (future.wait() == 9).all()


@on_cpu
def test_tensors_live_as_long_as_their_operation(world):
    if world.rank == 1:
        dist.barrier(world.gloo)
    tensor = ones(world, 1 << 20)
    storage = weakref.ref(tensor.untyped_storage())
    dist.all_reduce(tensor, async_op=True)
    if world.rank == 0:
        del tensor
        assert storage() is not None
        dist.barrier(world.gloo)
        while storage() is not None:
            time.sleep(0.001)
    dist.barrier()
    assert world.rank == 0 or (tensor == 2).all()


@on_cpu
def test_a_wait_lets_other_threads_run(world):
    def call_peer():
        time.sleep(0.1)
        dist.barrier(world.gloo)

    thread = threading.Thread(target=call_peer)
    thread.start()
    if world.rank == 1:
        thread.join()
    tensor = ones(world)
    dist.all_reduce(tensor)
    thread.join()
    assert (tensor == 2).all()


@pytest.mark.ranks(2)
def test_a_wait_that_times_out_can_be_repeated(world):
    tensor = ones(world)
    dist.all_reduce(tensor)
    if world.rank == 1:
        dist.barrier(world.gloo)
    work = dist.all_reduce(tensor, async_op=True)
    if world.rank == 0:
        with pytest.raises(dist.DistBackendError, match="ALLREDUCE timed out after 50 ms"):
            work.wait(timedelta(milliseconds=50))
        assert not work.is_completed()
        dist.barrier(world.gloo)
    work.wait()
    assert (tensor == 4).all()


@on_cpu
def test_messages_match_by_tag(world):
    tags = [65535, 0, 7]
    if world.rank == 0:
        for work in [dist.isend(ones(world, 100_000) * tag, 1, tag=tag) for tag in tags]:
            work.wait()
    else:
        for tag in reversed(tags):
            tensor = torch.empty(100_000)
            dist.recv(tensor, 0, tag=tag)
            assert (tensor == tag).all()


@pytest.mark.ranks(3)
def test_long_messages_around_a_ring(world):
    after, before = (world.rank + 1) % world.size, (world.rank - 1) % world.size
    sent, received = ones(world, 2 << 20) * world.rank, ones(world, 2 << 20)
    dist.all_reduce(ones(world))
    for work in [dist.irecv(received, before), dist.isend(sent, after)]:
        work.wait()
    assert (received == before).all()

    own = torch.empty_like(sent)
    messages = [
        (dist.isend, sent, before),
        (dist.isend, sent, world.rank),
        (dist.irecv, received, after),
        (dist.irecv, own, world.rank),
    ]
    for work in dist.batch_isend_irecv([dist.P2POp(*message) for message in messages]):
        work.wait()
    assert (received == after).all()
    assert (own == world.rank).all()


@pytest.mark.ranks(3)
def test_a_groups_first_message_needs_only_its_two_ranks(world):
    group, tensor = dist.new_group(), ones(world) * world.rank
    if world.rank == 2:
        dist.send(tensor, 0, group)
    elif world.rank == 0:
        dist.recv(tensor, 2, group)
    assert (tensor == [2, 1, 2][world.rank]).all()
    dist.barrier()
    dist.destroy_process_group(group)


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


@on_cpu
def test_teams_form_beside_any_backend(world):
    for group in [None, world.gloo]:
        team = team_of(group)
        assert (team.rank, team.size) == (world.rank, world.size)
        assert team_of(group) is team
        assert new_team(group).address != team.address


@on_cpu
def test_history_shows_recent_calls(world):
    dist.all_to_all_single(ones(world), ones(world))
    assert "alltoall" in stretto.history()
    assert "alltoall" in str(json.loads(stretto.history(json=True)))
    with pytest.raises(ValueError, match="backend is gloo"):
        stretto.history(world.gloo)


@pytest.mark.ranks(2)
def test_parameters_and_inference_tensors_are_written(world):
    parameter = torch.nn.Parameter(ones(world, 6).view(2, 3).t() * world.rank)
    dist.broadcast(parameter, 1, async_op=True).wait()
    assert (parameter == 1).all()
    with torch.inference_mode():
        tensor = ones(world, 6)[::2]
        dist.all_reduce(tensor, async_op=True).get_future().wait()
    assert (tensor == 2).all()


@pytest.mark.ranks(2)
def test_bad_arguments_are_refused_and_harm_nothing(world):
    good, short, peer = ones(world), ones(world, 3), 1 - world.rank
    batch = [dist.P2POp(dist.isend, good, peer), dist.P2POp(dist.isend, good, peer, tag=-1)]
    ops = dist.ReduceOp
    for error, cause, call, *arguments in [
        (ValueError, "does not hold 3 for each of 2", dist.all_gather_into_tensor, good, short),
        (ValueError, "does not hold 3 for each of 2", dist.reduce_scatter_tensor, short, good),
        (ValueError, "a list of 1 tensors", dist.all_gather, [good], good),
        (ValueError, "own entry in the list has 3", dist.all_gather, [short, short], good),
        (TypeError, "one dtype", dist.all_gather_into_tensor, ones(world, 8), good.int()),
        (ValueError, "3 rows cannot be split equally", dist.all_to_all_single, short, short),
        (ValueError, "do not divide up 4", dist.all_to_all_single, good, good, [2, 2], [5, -1]),
        (ValueError, "1 split sizes", dist.all_to_all_single, good, good, [4], [4]),
        (ValueError, "expanded", dist.all_reduce, good.expand(2, 4)),
        (TypeError, "take integers", dist.all_reduce, good, ops.BOR),
        (TypeError, "cannot be averaged", dist.all_reduce, good.bool(), ops.AVG),
        (ValueError, "the root is rank 5", dist.group.WORLD.broadcast, good, 5),
        (ValueError, "a tag is from 0 to 65535", dist.isend, good, peer, None, 1 << 16),
        (ValueError, "to itself", dist.isend, good, world.rank),
        (NotImplementedError, "name the sender", dist.recv, good),
        (ValueError, "dense tensors", dist.all_reduce, good.cpu().to_sparse()),
        (ValueError, "a tag is from 0 to 65535", dist.batch_isend_irecv, batch),
    ]:
        with pytest.raises(error, match=cause):
            call(*arguments)
    dist.distributed_c10d._world.pg_coalesce_state.clear()  # torch leaves the refused batch open.
    dist.all_reduce(good)
    assert (good == 2).all()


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
