"""Buffer's masks as vLLM's recovery uses them, and processes that replace dead ranks."""

import itertools
import os
import signal
import threading
import time
import weakref

import pytest
import torch
import torch.distributed as dist

from experts import LOCAL_EXPERTS, assert_near, gain_of, make_batches, scaled_sum
from rig import Ranks, World
from stretto import deep_ep, empty

RANKS = 3
TOKENS = 12
IMPATIENT = {"UCC_TL_CUDA_WAIT_TIMEOUT": "4s"}


class Server:
    """One rank's expert layer. On a GPU, every step after the first replays one graph."""

    def __init__(self, buffer, device):
        self.buffer = buffer
        self.world = World(buffer.rank, RANKS, torch.device(device), None)
        self.batch = self.batch_of(0)
        self.mask = torch.full((RANKS,), -1, dtype=torch.int32, device=device)
        experts = torch.arange(LOCAL_EXPERTS, device=device) + buffer.rank * LOCAL_EXPERTS
        self.gains = gain_of(experts).to(torch.bfloat16)[:, None, None]
        self.graph = None

    def batch_of(self, step):
        batches = make_batches(self.world, dtype=torch.bfloat16, seed=step, tokens=TOKENS)
        return batches[self.world.rank]

    def layer(self):
        batch = self.batch
        rows, _, handle, _, _ = self.buffer.low_latency_dispatch(
            batch.x, batch.topk_idx, TOKENS, RANKS * LOCAL_EXPERTS, use_fp8=False
        )
        self.out, _, _ = self.buffer.low_latency_combine(
            rows * self.gains, batch.topk_idx, batch.weights, handle
        )
        self.buffer.low_latency_query_mask_buffer(self.mask)

    def post(self, step):
        for field, value in vars(self.batch_of(step)).items():
            getattr(self.batch, field).copy_(value)
        self.graph.replay() if self.graph else self.layer()

    def step(self, step, masked=()):
        self.post(step)
        self.check(masked)
        if self.mask.is_cuda and not self.graph:
            self.graph = torch.cuda.CUDAGraph()
            with torch.cuda.graph(self.graph):
                self.layer()

    def check(self, masked):
        assert self.mask.tolist() == [int(rank in masked) for rank in range(RANKS)]
        is_served = self.mask[self.batch.topk_idx // LOCAL_EXPERTS] == 0
        assert_near(self.out, scaled_sum(self.batch, self.batch.weights * is_served))


def masking_server(group, device, store=None):
    buffer = deep_ep.Buffer(group, low_latency_mode=True, enable_shrink=True, store=store)
    return Server(buffer, device)


def meet(world, name, ranks):
    store = world.gloo.get_group_store()
    store.set(f"{name}/{world.rank}", "")
    store.wait([f"{name}/{rank}" for rank in ranks])


def die():
    os.kill(os.getpid(), signal.SIGKILL)


def recover_as_vllm_does(world):
    group = dist.new_group()
    server = masking_server(group, world.device)
    buffer = server.buffer
    server.step(1)
    meet(world, "served", range(RANKS))
    if world.rank == 0:
        die()
    server.step(2, masked=[0])
    meet(world, "lost", [1, 2])

    if world.rank == 2 and world.device.type == "cuda":
        server.post(3)
        # The kernel is still waiting for rank 1, so neither query may wait for the stream.
        wide = torch.zeros(RANKS, dtype=torch.int64, device=world.device)
        buffer.low_latency_query_mask_buffer(wide)
        assert not torch.cuda.current_stream().query()
        server.check(masked=[0, 1])
        assert wide.tolist() == [1, 1, 0]
    elif world.rank == 2:
        buffer.low_latency_update_mask_buffer(1, True)
        server.step(3, masked=[0, 1])
    meet(world, "late", [1, 2])
    if world.rank == 1 and server.graph:
        server.post(3)
        assert server.mask.tolist() == [1, 1, 0]
    if world.rank == 1:
        with pytest.raises(dist.DistBackendError, match="rank 1"):
            server.layer(), buffer._queue.finish()

    group.abort()
    buffer.get_local_buffer_tensor(torch.int8, use_rdma_buffer=True).zero_()
    buffer.low_latency_clean_mask_buffer()
    buffer.low_latency_update_mask_buffer(0, True)
    server.step(4, masked=[0])
    meet(world, "done", [1, 2])


def test_cleaning_the_mask_brings_back_a_slow_rank_and_not_a_dead_one(device):
    with Ranks(RANKS, environment=IMPATIENT) as ranks:
        ranks.form_world(RANKS)
        ranks.run(recover_as_vllm_does, device, dying=[0])


def die_at_any_moment(world):
    """In the step that loses a rank, each value has that rank's share or lacks it."""
    server = masking_server(world.gloo, world.device)
    server.step(1)
    if world.rank == 0:
        threading.Timer(0.05, die).start()
    for step in itertools.count(2):
        server.post(step)
        if server.mask[0]:
            break
        server.check(masked=[])
    batch = server.batch
    sums = [scaled_sum(batch, batch.weights * (batch.topk_idx >= n)) for n in (0, LOCAL_EXPERTS)]
    matches = [torch.isclose(server.out, each, rtol=3e-2, atol=3e-2) for each in sums]
    assert (matches[0] | matches[1]).all()
    # The other survivor may hear of the loss one step later or sooner.
    store = world.gloo.get_group_store()
    store.set(f"noticed/{world.rank}", str(step))
    server.step(step + 1, masked=[0])
    if int(store.get(f"noticed/{3 - world.rank}")) > step:
        server.step(step + 2, masked=[0])
    meet(world, "done", [1, 2])


def test_a_rank_may_die_in_the_middle_of_a_step(device):
    with Ranks(RANKS) as ranks:
        ranks.form_world(RANKS)
        ranks.run(die_at_any_moment, device, dying=[0])


def miss_the_first_dispatch(world):
    server = masking_server(world.gloo, world.device)
    if world.rank != 1:
        server.step(1, masked=[1])
    dist.barrier(world.gloo)
    assert server.buffer.rejoin() == [1]
    server.step(2)
    server.step(3)
    dist.barrier(world.gloo)


@pytest.mark.gpu_only
def test_a_rank_that_misses_the_first_dispatch_is_masked(device):
    with Ranks(RANKS, environment=IMPATIENT) as ranks:
        ranks.form_world(RANKS)
        ranks.run(miss_the_first_dispatch, device)


def serve_or_stand_by(world, losses, kind):
    """Process RANKS + n replaces rank n % RANKS, which dies in the nth round."""
    store = world.gloo.get_group_store()
    group = dist.new_group(range(RANKS), backend="gloo")
    rank, first_round = world.rank % RANKS, max(world.rank - RANKS + 1, 0)
    if world.rank < RANKS:
        server, step = masking_server(group, kind, store), 1
        store.set("id", server.buffer.get_unique_id())
    else:
        store.wait([f"lost/{first_round - 1}"])
        buffer = deep_ep.Buffer(None, unique_id=store.get("id"), rank=rank, store=store)
        server = Server(buffer, kind)
        server.step(0, masked=set(range(RANKS)) - {rank})
        assert server.buffer.rejoin() == [rank]
        step = int(store.get("step"))
    for number in range(first_round, losses):
        server.step(step)
        if rank == number % RANKS:
            die()
        admitted = []
        while not admitted:
            server.step(step := step + 1, masked=[number % RANKS])
            store.set(f"lost/{number}", "")
            store.set("step", str(step))
            admitted = server.buffer.admit()
        assert admitted == [number % RANKS]
    server.step(step)
    meet(world, "done", range(losses, losses + RANKS))


@pytest.mark.parametrize("nodes", [None, "001021"])
def test_restarted_processes_take_their_old_places(device, nodes):
    losses = RANKS
    with Ranks(RANKS + losses, nodes) as ranks:
        ranks.form_world(RANKS + losses)
        ranks.run(serve_or_stand_by, dying=range(losses), losses=losses, kind=device)


def lose_a_rank_that_holds_memory(world):
    server = masking_server(world.gloo, world.device)
    size = 2 << 30
    held = empty(size if world.rank == 0 else 1, dtype=torch.int8, device="cuda")
    server.step(1)
    free = torch.cuda.mem_get_info()[0]
    meet(world, "served", range(RANKS))
    if world.rank == 0:
        die()
    server.step(2, masked=[0])
    deadline = time.monotonic() + 20
    while torch.cuda.mem_get_info()[0] < free + size and time.monotonic() < deadline:
        time.sleep(0.1)
    assert torch.cuda.mem_get_info()[0] >= free + size
    server.step(3, masked=[0])
    meet(world, "done", [1, 2])
    del held


@pytest.mark.gpu_only
def test_a_dead_ranks_memory_goes_back_to_the_gpu(device):
    with Ranks(RANKS) as ranks:
        ranks.form_world(RANKS)
        ranks.run(lose_a_rank_that_holds_memory, dying=[0], device=device)


@pytest.mark.ranks(2)
def test_cleaning_the_mask_frees_a_call_whose_hook_was_dropped(world):
    buffer = deep_ep.Buffer(world.gloo, low_latency_mode=True, enable_shrink=True)
    batch = make_batches(world, dtype=torch.bfloat16, tokens=TOKENS)[world.rank]
    x = batch.x.clone()
    buffer.low_latency_dispatch(x, batch.topk_idx, TOKENS, 6, return_recv_hook=True)
    sent = weakref.ref(x)
    del x
    assert (sent() is not None) == batch.x.is_cuda  # On the CPU no peer uses it any more.
    buffer.low_latency_clean_mask_buffer()
    assert sent() is None


@pytest.mark.ranks(2, devices=["cpu"])
def test_bad_arguments_are_refused(world):
    buffer = deep_ep.Buffer(world.gloo, enable_shrink=True)
    unique_id = buffer.get_unique_id()
    for message, call in {
        "is still rank 1": lambda: deep_ep.Buffer(None, unique_id=unique_id, rank=1),
        "has 2 ranks": lambda: deep_ep.Buffer(None, unique_id=unique_id, rank=2),
        "negative": lambda: deep_ep.Buffer(None, unique_id=unique_id, rank=-1),
        "has 3 bytes": lambda: deep_ep.Buffer(None, unique_id=b"abc", rank=1),
        "takes both": lambda: deep_ep.Buffer(None, unique_id=unique_id),
        "serves only": lambda: deep_ep.Buffer(world.gloo, store=dist.HashStore()),
        "must be positive": lambda: buffer.rejoin(0),
        "enable_shrink": deep_ep.Buffer(world.gloo).admit,
    }.items():
        with pytest.raises(ValueError, match=message):
            call()
    if world.rank == 0:
        with pytest.raises(dist.DistBackendError, match="rank 1 has called neither"):
            buffer.rejoin(0.05)
    dist.barrier(world.gloo)
