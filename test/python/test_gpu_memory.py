"""GPU memory goes back to the device. Each test has its own processes, and needs the GPU alone."""

import gc
import os
import random
import time

import pytest
import torch
import torch.distributed as dist

import stretto
from launching import python
from rig import Ranks
from stretto import ep

MIB = 1 << 20

pytestmark = pytest.mark.gpu_only


def run(size, function, environment=None, **keywords):
    with Ranks(size, environment=environment) as ranks:
        ranks.form_world(size)
        return ranks.run(function, "cuda", **keywords)


def used(world):
    """On the whole GPU, once all ranks are here."""
    torch.cuda.synchronize()
    dist.barrier(world.gloo)
    free, total = torch.cuda.mem_get_info()
    dist.barrier(world.gloo)
    return total - free


def layer(world, tokens, **options):
    x = torch.ones(tokens, 4096, dtype=torch.bfloat16, device=world.device)
    chosen = torch.arange(4, device=world.device).expand(tokens, 4)
    plan = ep.plan(chosen, 4, **options)
    rows = ep.dispatch(x, plan).rows
    with stretto.memory_pool():
        rows = rows * 2
    return ep.combine(rows, plan)


def warm_up(world):
    assert (layer(world, 8) == 8).all()
    dist.all_reduce(torch.ones(8, device=world.device))
    torch.cuda.empty_cache()
    return used(world)


def grow(world):
    before = warm_up(world)
    for step in range(100):
        assert (layer(world, 8192 + 200 * step) == 8).all()
        others = torch.cuda.memory_reserved() - pool_bytes()
        bound = 2 * torch.cuda.max_memory_allocated() + others + 400 * MIB
        assert used(world) - before < world.size * bound
    torch.cuda.empty_cache()
    assert used(world) - before < world.size * 64 * MIB


def pool_bytes():
    segments = torch.cuda.memory_snapshot()
    return sum(each["total_size"] for each in segments if any(each["segment_pool_id"]))


def test_a_growing_layer_stays_within_twice_its_peak():
    run(2, grow)


def allocate_at_random(world):
    draw, live, peak = random.Random(0), [], 0
    for step in range(400):
        size = draw.randrange(10 * MIB, 12 * MIB if step % 2 else 100 * MIB + 4 * MIB * step)
        live.append(stretto.empty(size, dtype=torch.uint8, device=world.device).fill_(step % 256))
        peak = max(peak, torch.cuda.memory_allocated())
        assert pool_bytes() <= 2 * peak + 256 * MIB
        if step % 2 == 0 or draw.random() < 0.7:  # Some small tensors outlive many large ones.
            assert live.pop()[-1] == step % 256


def test_the_bound_holds_for_random_sizes_and_lifetimes():
    run(1, allocate_at_random)


def take_turns_with_the_whole_gpu(world):
    warm_up(world)
    most = torch.cuda.mem_get_info()[0] * 2 // 3

    def ordinary():
        return torch.empty(most, dtype=torch.uint8, device=world.device)

    def peer_visible():
        return stretto.empty(most * 15 // 16, dtype=torch.uint8, device=world.device)

    def pooled():
        with stretto.memory_pool():
            return ordinary()

    for allocate in [ordinary, peer_visible, ordinary, pooled, peer_visible, pooled, ordinary]:
        tensor = (allocate() if world.rank == 0 else ones_of(world))[: 4 * MIB]
        for _ in range(3):  # The peer maps it meanwhile.
            dist.all_reduce(tensor.fill_(1))
            assert (tensor == 2).all()
            time.sleep(0.1)
        del tensor
        dist.barrier(world.gloo)
        if world.rank == 1:  # Its GPU is then idle, and does not wait for rank 0.
            time.sleep(1)


def ones_of(world):
    return torch.ones(4 * MIB, dtype=torch.uint8, device=world.device)


@pytest.mark.parametrize("setting", ["", "expandable_segments:True"])
def test_neither_side_runs_out_while_the_other_holds_idle_memory(setting):
    run(2, take_turns_with_the_whole_gpu, {"PYTORCH_CUDA_ALLOC_CONF": setting})


def capture_and_forget(world):
    before = warm_up(world)
    chosen = torch.zeros(1 << 20, 4, dtype=torch.int64, device=world.device)
    for _ in range(12):
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph):
            ep.plan(chosen, 4, capacity=8, drop_overflow=True)
        graph.replay()
        torch.cuda.synchronize()
    del graph, chosen
    time.sleep(0.5)
    torch.ones(1, device=world.device)
    torch.cuda.empty_cache()
    assert used(world) - before < 64 * MIB


def test_a_captured_plan_goes_with_its_graph():
    run(1, capture_and_forget)


def capture_rows(world):
    before = warm_up(world)
    chosen = torch.zeros(4096, 1, dtype=torch.int64, device=world.device)

    def capture(factor, **options):
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph, **options):
            x = torch.full((4096, 4096), factor, dtype=torch.int32, device=world.device)
            rows = ep.dispatch(x, ep.plan(chosen, 1, capacity=4096)).rows
        return graph, rows

    # A graph keeps writing to rows that were dropped, so only its own pool's graphs may get them.
    first, rows = capture(1)
    address = rows.data_ptr()
    del rows
    second, rows = capture(2)
    assert capture(3, pool=first.pool())[1].data_ptr() == address
    second.replay()
    first.replay()
    assert (rows == 2).all()
    del first, second, rows
    time.sleep(0.5)
    torch.ones(1, device=world.device)
    torch.cuda.empty_cache()
    assert used(world) - before < 64 * MIB


def test_captured_rows_last_as_long_as_their_graphs_pool():
    run(1, capture_rows)


def make_and_destroy_groups(world):
    before = warm_up(world)
    tensor = torch.ones(8 * MIB, device=world.device)
    with_tensor = used(world)
    groups = [dist.new_group() for _ in range(30)]
    for group in groups * 2:
        dist.all_reduce(tensor.fill_(1), group=group)
        assert (tensor == world.size).all()
    taken = (used(world) - with_tensor) // world.size
    print(f"30 groups take {taken // MIB} MiB on each of {world.size} ranks")
    assert taken < 400 * MIB
    assert (layer(world, 8192, group=groups[0]) == 8).all()
    for group in groups:
        dist.destroy_process_group(group)
    del group, groups, tensor
    gc.collect()
    torch.cuda.empty_cache()
    assert used(world) - before < world.size * 64 * MIB


@pytest.mark.parametrize("setting", ["", "expandable_segments:True"])
def test_thirty_groups_take_little_and_give_it_back(setting):
    run(2, make_and_destroy_groups, {"PYTORCH_CUDA_ALLOC_CONF": setting})


def use_experts(world):
    assert (layer(world, 3000) == 8).all()
    assert (layer(world, 8, capacity=64) == 8).all()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        out = layer(world, 8, capacity=64)
    graph.replay()
    assert (out == 8).all()
    return torch.cuda.get_allocator_backend()


def use_experts_on_two_ranks():
    print(*run(2, use_experts))


@pytest.mark.parametrize(
    ("setting", "backend"),
    [("backend:cudaMallocAsync", "cudaMallocAsync"), ("expandable_segments:True", "native")],
)
def test_experts_work_with_torchs_other_allocators(setting, backend):
    """Torch chooses its allocator as it is imported."""
    program = "import test_gpu_memory as tests; tests.use_experts_on_two_ranks()"
    path = os.pathsep.join(["test/python", os.environ.get("PYTHONPATH", "")])
    result = python("-c", program, PYTORCH_CUDA_ALLOC_CONF=setting, PYTHONPATH=path)
    assert result.stdout.split() == [backend, backend], result.stderr


def allocate_through_the_backend(world):
    backend = dist.group.WORLD._get_backend(world.device)
    assert backend.supports_tensor_alloc(world.device)
    assert not backend.supports_tensor_alloc(torch.device("cpu"))
    tensors = [backend.allocate_tensor(8 * MIB, dtype=torch.float32, device=world.device)]
    assert pool_bytes() >= 32 * MIB
    pools = [torch.cuda.MemPool(backend.mem_allocator), torch.cuda.MemPool()]
    for pool in pools:
        with torch.cuda.use_mem_pool(pool):
            tensors.append(torch.empty(8 * MIB, device=world.device))
        backend.register_mem_pool(pool, symm=True)
    for tensor in tensors:
        dist.all_reduce(tensor.fill_(world.rank + 1))
        assert (tensor == 3).all()
    for pool in pools:
        backend.deregister_mem_pool(pool)
    del tensor, tensors


def test_the_backend_allocates_tensors_and_takes_pools():
    run(2, allocate_through_the_backend)
