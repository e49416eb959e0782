"""CUDA calls between nodes, through the NCCL that torch has loaded."""

import pytest
import torch
import torch.distributed as dist

import stretto
from rig import Ranks

LOOPBACK = {"NCCL_SOCKET_IFNAME": "lo", "NCCL_IB_DISABLE": "1", "UCX_TLS": "tcp,self"}


def step(world, values):
    total, greatest, mixed = values.clone(), values.clone(), torch.empty_like(values)
    work = dist.all_reduce(total, async_op=True)
    dist.all_reduce(greatest, dist.ReduceOp.MAX)
    dist.all_to_all_single(mixed, values)
    passed = torch.empty_like(values)
    messages = [
        dist.P2POp(dist.isend, values, (world.rank + 1) % world.size),
        dist.P2POp(dist.irecv, passed, (world.rank - 1) % world.size),
    ]
    for each in [work, *dist.batch_isend_irecv(messages)]:
        each.wait()
    return total, greatest, mixed, passed


def run_eagerly_and_replay(world):
    def check(results, base):
        total, greatest, mixed, passed = results
        assert total.eq(3 * base + 3).all()
        assert greatest.eq(base + 2).all()
        assert mixed.view(3, -1).eq(base + torch.arange(3, device=world.device)[:, None]).all()
        assert passed.eq(base + (world.rank - 1) % 3).all()

    values = torch.full((300_000,), float(world.rank), device=world.device)
    check(step(world, values), 0)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        results = step(world, values)
    for base in range(1, 4):
        values += 1
        graph.replay()
        check(results, base)
    return stretto.history()


@pytest.mark.gpu_only
def test_collectives_and_messages_run_through_nccl():
    with Ranks(3, "012", LOOPBACK, own_hosts=True) as ranks:
        ranks.form_world(3)
        for history in ranks.run(run_eagerly_and_replay, "cuda"):
            assert "tl/nccl native" in history
            assert "tl/nccl rank_order" in history
