"""Sends and receives."""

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
