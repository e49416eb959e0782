"""Sends and receives."""

import time
from datetime import timedelta

import pytest
import torch
import torch.distributed as dist

from rig import ones


@pytest.mark.ranks(2, devices=["cpu"])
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


@pytest.mark.ranks(2, devices=["cpu"])
def test_an_empty_receive_waits_for_its_sender(world):
    if world.rank == 1:
        work = dist.irecv(torch.empty(0), 0)
        assert not work.is_completed()
    dist.barrier(world.gloo)
    if world.rank == 0:
        work = dist.isend(torch.empty(0), 1)
    work.wait()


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


@pytest.mark.ranks(2, devices=["cpu"])
@pytest.mark.parametrize("length", [3, 300_000])
def test_any_tag_is_received_in_any_order(world, length):
    """Several of these share a tag of the library's."""
    tags = [0, 1 << 16, 1024, 2**31 - 1, -1, 0, 1023]
    if world.rank == 0:
        sent = [torch.full((length + index,), float(index)) for index in range(len(tags))]
        for work in [dist.isend(one, 1, tag=tag) for one, tag in zip(sent, tags, strict=True)]:
            work.wait()
        return
    for index in [2, 6, 0, 4, 5, 3, 1]:
        tensor = torch.empty(length + index)
        dist.recv(tensor, 0, tag=tags[index])
        assert (tensor == index).all()


def receive_from_anyone(world):
    rounds = 20
    if world.rank != 0:
        dist.send(torch.tensor([-world.rank]), 0, tag=1)
        for step in range(rounds):
            dist.send(torch.full((1 + step**4,), 100 * world.rank + step), 0)
        return
    steps = dict.fromkeys(range(1, world.size), 0)
    for _ in range(rounds * len(steps)):
        tensor = torch.zeros(rounds**4, dtype=torch.int64)
        sender = dist.recv(tensor)
        step = steps[sender]
        assert (tensor[: 1 + step**4] == 100 * sender + step).all()
        assert not tensor[1 + step**4 :].any()
        steps[sender] += 1
    last = torch.zeros(1, dtype=torch.int64)
    dist.recv(last, 2, tag=1)
    assert last == -2
    works = [dist.irecv(last.clone(), tag=1) for _ in range(world.size - 2)]
    assert all(work.wait() for work in works)
    assert {work._source_rank() for work in works} == set(steps) - {2}


@pytest.mark.ranks(3, devices=["cpu"])
def test_a_receive_from_any_rank_keeps_each_senders_order(world):
    receive_from_anyone(world)


@pytest.mark.ranks(4, devices=["cpu"], nodes="0011")
def test_a_receive_from_any_rank_works_across_nodes(world):
    receive_from_anyone(world)


@pytest.mark.ranks(2, devices=["cpu"])
def test_a_longer_strided_tensor_keeps_its_other_elements(world):
    if world.rank == 0:
        dist.send(torch.tensor([1.0, 2.0]), 1)
        dist.send(torch.empty(0), 1)
        return
    tensor = torch.full((8,), 9.0)
    dist.recv(tensor[::2], 0)
    dist.recv(tensor, 0)
    assert tensor.tolist() == [1, 9, 2, 9, 9, 9, 9, 9]


@pytest.mark.ranks(2, devices=["cpu"])
def test_an_open_receive_takes_a_long_message_in_the_background(world):
    tensor = ones(world, 1 << 20) * world.rank
    if world.rank == 1:
        dist.send(tensor, 0)
    else:
        work = dist.irecv(tensor)
    dist.barrier(world.gloo)
    assert world.rank == 1 or work.wait()
    assert (tensor == 1).all()


@pytest.mark.ranks(2, devices=["cpu"])
def test_a_receive_stays_open_until_it_is_waited_for(world):
    group, tensor = dist.new_group(), ones(world) * world.rank
    group.set_timeout(timedelta(milliseconds=100))
    if world.rank == 0:
        work, unanswered = dist.irecv(tensor, 1, group), dist.irecv(ones(world), 1, group, tag=1)
        with pytest.raises(dist.DistBackendError, match="can be waited for again"):
            work.wait(timedelta(milliseconds=400))
    dist.barrier()
    if world.rank == 1:
        dist.send(tensor, 0, group)
    dist.barrier()
    if world.rank == 0:
        work.wait(timedelta(minutes=1))
        assert (tensor == 1).all()
        with pytest.raises(dist.DistBackendError, match=r"tag 1 timed out after 100 ms.*rank 1"):
            unanswered.wait()
    dist.barrier()
    dist.destroy_process_group(group)


@pytest.mark.ranks(3, devices=["cpu"])
def test_an_open_receive_lets_peers_leave_and_ends_with_its_group(world):
    group, tensor = dist.new_group(), ones(world) * world.rank
    if world.rank == 0:
        works = [dist.irecv(tensor, group=group), dist.irecv(ones(world), 1, group)]
    elif world.rank == 1:
        dist.destroy_process_group(group)
    dist.barrier()
    if world.rank == 2:
        time.sleep(0.5)  # Long enough for a request that waits for rank 1 to fail.
        dist.send(tensor, 0, group)
    elif world.rank == 0:
        works[0].wait()
        assert (tensor == 2).all()
    dist.barrier()
    if world.rank != 1:
        dist.destroy_process_group(group)
    if world.rank == 0:
        with pytest.raises(dist.DistBackendError, match="destroyed before this receive"):
            works[1].wait()


@pytest.mark.ranks(2, devices=["cpu"])
def test_a_message_that_is_too_long_fails_the_group(world):
    group, tensor = dist.new_group(), ones(world, 1 << 20)
    cause = "rank 0 sent 4194304 bytes with tag 0, and rank 1 has room for 16"
    with pytest.raises(dist.DistBackendError, match=cause):
        dist.send(tensor, 1, group) if world.rank == 0 else dist.recv(tensor[:4], 0, group)
        dist.barrier(group)
    dist.destroy_process_group(group)


@pytest.mark.ranks(3, devices=["cpu"])
def test_a_monitored_barrier_holds_every_rank(world):
    store = dist.group.WORLD.get_group_store()
    time.sleep(0.05 * world.rank)
    store.add("at the monitored barrier", 1)
    dist.monitored_barrier()
    assert store.add("at the monitored barrier", 0) == world.size


@pytest.mark.ranks(4, devices=["cpu"])
@pytest.mark.parametrize(("names_all", "late"), [(False, "Rank 1"), (True, "Ranks 1, 3")])
def test_a_monitored_barrier_names_late_ranks(world, names_all, late):
    group = dist.new_group()
    dist.barrier()
    if world.rank in (0, 2):
        with pytest.raises(dist.DistBackendError, match=f"{late} failed to pass .* in 700 ms"):
            dist.monitored_barrier(group, timedelta(milliseconds=700), names_all)
    dist.barrier()
    dist.destroy_process_group(group)
