"""A program that never checks for errors uses no failed call's output, and does not exit with 0."""

import os

import pytest
import torch
import torch.distributed as dist

from launching import python
from rig import Ranks, ones
from stretto import ep
from stretto.ep.queues import queue_of


def test_random_kills_and_stops_leave_no_wrong_checkpoint(device):
    trials = os.environ.get("STRETTO_TEST_TRIALS", "8" if device == "cuda" else "2")
    result = python("test/python/failing_job.py", device, "0", trials)
    assert result.returncode == 0, result.stdout + result.stderr


SKIPS_ONE_CALL = """
import os, sys, tempfile, torch, torch.distributed as dist, stretto
store = f"file://{tempfile.mkdtemp(dir=sys.argv[2])}/store"
rank = int(os.fork() == 0)
dist.init_process_group("stretto", store, world_size=2, rank=rank)
for step in range(10 - rank):
    dist.all_reduce(torch.ones(8, device=sys.argv[1]))
if sys.argv[3] == "barrier":
    dist.barrier()
"""


@pytest.mark.parametrize("ending", ["exit", "barrier"])
def test_a_call_that_one_rank_skips_ends_in_an_error(device, ending, tmp_path):
    result = python("-c", SKIPS_ONE_CALL, device, tmp_path, ending)
    assert result.returncode == 1
    assert "rank 1 (" in result.stderr


def overflow_unchecked(world, index, masks):
    if masks:
        queue_of(dist.group.WORLD).team.enable_masking()
    chosen = torch.full((5, 1), index if world.rank == 0 else 0, device=world.device)
    plan = ep.plan(chosen, 2, capacity=7)
    return ep.combine(ep.dispatch(ones(world, 5)[:, None], plan).rows, plan).sum().item()


@pytest.mark.parametrize(
    ("index", "words", "masks"), [(0, "capacity", True), (2, "does not exist", False)]
)
def test_a_faulty_plan_stops_every_rank(device, index, words, masks):
    with Ranks(2) as ranks:
        ranks.form_world(2)
        with pytest.raises(AssertionError) as raised:
            ranks.run(overflow_unchecked, device, index=index, masks=masks)
    for rank in range(2):
        raised.match(f"rank {rank} exited: 1" if device == "cuda" else f"(?s)rank {rank}: .*Error")
    assert device == "cuda" or words in str(raised.value)


def test_a_wrong_mode_of_error_handling_is_refused():
    with (
        Ranks(1, environment={"TORCH_NCCL_ASYNC_ERROR_HANDLING": "yes"}) as ranks,
        pytest.raises(AssertionError, match="is 'yes', but must be 0, 1, 2 or 3"),
    ):
        ranks.form_world(1)


@pytest.mark.ranks(2, devices=["cuda"])
def test_ranks_may_replay_different_graphs_or_none(world):
    group = dist.new_group()

    def prepare(tokens):
        x = torch.zeros(tokens, 64, device=world.device)
        chosen = torch.tensor([[0, 1]] * tokens, device=world.device)
        out, count = torch.zeros_like(x), torch.zeros(2, device=world.device)

        def layer():
            plan = ep.plan(chosen, 2, group, capacity=16, max_tokens=8)
            out.copy_(ep.combine(ep.dispatch(x, plan).rows, plan))
            dist.all_to_all_single(count, x[0, :2], [1, 1], [1, 1], group)
            dist.all_reduce(count, group=group)

        layer()
        torch.cuda.synchronize()
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph):
            layer()
        return [(x, out, count, run) for run in (layer, graph.replay)]

    ways = [*prepare(1), *prepare(8)]
    for step in range(1, 65):
        x, out, count, run = ways[(step >> 2 * world.rank) % 4]
        x.fill_(step)
        run()
        assert (out == 2 * step).all() and (count == 2 * step).all()
        if step % 7 == 0:
            on_host = torch.ones(2)
            dist.all_reduce(on_host, group=group)
            dist.all_to_all_single(on_host, on_host.clone(), [1, 1], [1, 1], group)
            assert on_host.tolist() == [2, 2]
    dist.barrier(group)
