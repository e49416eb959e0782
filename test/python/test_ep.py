"""stretto.ep: where rows land, their gradients, tracing and errors."""

import gc
import os
import sys
import threading
from datetime import timedelta

import pytest
import torch
import torch.distributed as dist
from torch.autograd import forward_ad
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils.checkpoint import checkpoint

import stretto
from experts import (
    LOCAL_EXPERTS,
    TOP_K,
    Batch,
    assert_equal,
    assert_fp8_close,
    assert_near,
    by_rank,
    gain_of,
    groups_of,
    is_in_library_memory,
    is_peer_visible,
    make_batches,
    rows_at,
    scaled_sum,
)
from rig import press_ctrl_c_when
from stretto import ep

USES_INDUCTOR = "STRETTO_TEST_INDUCTOR" in os.environ or torch.cuda.device_count() > 0
ROOMY = 64 * LOCAL_EXPERTS
PLANS = {
    "by_expert": {},
    "aligned": {"alignment": 4},
    "capacity": {"capacity": ROOMY, "max_tokens": 16},
    "slabs": {"layout": "slabs", "capacity": ROOMY},
    "by_rank": {"layout": "by_rank"},
    "by_rank_capacity": {"layout": "by_rank", "capacity": ROOMY},
}


def layer(x, topk_idx, weights, bias=None, group=None, **options):
    """Uses every row of a capacity, as a batched product would."""
    first = dist.get_rank(group) * LOCAL_EXPERTS
    plan = ep.plan(topk_idx, dist.get_world_size(group) * LOCAL_EXPERTS, group, **options)
    if plan.layout == "by_rank":
        rows, weights, experts, _ = ep.dispatch(x, plan, weights)
        gains = (weights * gain_of(first + experts)).sum(1, keepdim=True)
        return ep.combine((rows * gains).to(x.dtype), plan, bias=bias)
    rows = ep.dispatch(x, plan).rows
    numbers = torch.arange(plan.num_rows, device=x.device)
    local = (numbers[:, None] >= plan.expert_offsets[1:]).sum(1)
    with stretto.memory_pool(x.device):
        rows = rows * gain_of(first + local).to(x.dtype)[:, None]
    return ep.combine(rows, plan, weights, bias)


def assert_same_with_gradients(function, batch):
    results = []
    for compute in (function, lambda x, idx, w, bias: scaled_sum(Batch(x, idx, w)) + bias):
        leaves = [t.clone().requires_grad_() for t in (batch.x, batch.weights, batch.x.flip(1))]
        out = compute(leaves[0], batch.topk_idx, *leaves[1:])
        results.append([out, *torch.autograd.grad(out, leaves, batch.x.cos() / 4)])
    for actual, expected in zip(*results, strict=True):
        assert_near(actual.to(batch.x.dtype), expected.to(batch.x.dtype))


@pytest.mark.ranks(1, 4)
@pytest.mark.parametrize("name", ["by_expert", "aligned", "capacity", "slabs"])
def test_rows_arrive_grouped_and_in_order(world, name):
    batches = make_batches(world)
    mine = batches[world.rank]
    plan = ep.plan(mine.topk_idx.int(), world.size * LOCAL_EXPERTS, **PLANS[name])
    received = ep.dispatch(mine.x, plan, mine.weights)
    groups, sizes = groups_of(batches, world.rank), plan.split_sizes()

    assert plan.rows_per_expert.tolist() == [len(group) for group in groups]
    assert plan.expert_offsets[:-1].tolist() == [sum(sizes[:n]) for n in range(LOCAL_EXPERTS)]
    assert all(size % plan.alignment == 0 for size in sizes)
    assert is_peer_visible(received.rows)
    parts = zip(groups, received.rows.split(sizes), received.weights.split(sizes), strict=True)
    for group, rows, weights in parts:
        assert_equal(rows[: len(group)], rows_at([batch.x for batch in batches], group))
        assert weights[: len(group)].tolist() == [batches[r].weights[t, k] for r, t, k in group]
        assert not rows[len(group) :].any() and not weights[len(group) :].any()


@pytest.mark.ranks(4)
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.int64, torch.bool])
def test_rows_of_any_type_and_stride_arrive_by_rank(world, dtype):
    batches = make_batches(world, dtype=dtype)
    mine = batches[world.rank]
    plan = ep.plan(mine.topk_idx.T.contiguous().T, world.size * LOCAL_EXPERTS, layout="by_rank")
    received = ep.dispatch(mine.x[:, ::2], plan, mine.weights.double())
    places, experts, weights = by_rank(batches, world.rank)

    assert_equal(received.rows, rows_at([batch.x for batch in batches], places)[:, ::2])
    assert_equal(received.experts, experts)
    assert_equal(received.weights, weights)
    sources = [source for source, _ in places]
    assert plan.tokens_per_source.tolist() == [sources.count(r) for r in range(world.size)]


@pytest.mark.ranks(4)
@pytest.mark.parametrize("scale_format", ["float", "pow2", "ue8m0"])
def test_fp8_is_cast_on_the_way_or_carried(world, scale_format):
    batches = make_batches(world, hidden=640, dtype=torch.bfloat16)
    mine = batches[world.rank]
    plan = ep.plan(mine.topk_idx, world.size * LOCAL_EXPERTS, layout="by_rank")
    places, _, _ = by_rank(batches, world.rank)
    expected = rows_at([batch.x for batch in batches], places)

    cast = ep.dispatch_fp8(mine.x, plan, scale_format=scale_format)
    assert_fp8_close(cast.rows, cast.scales, expected)
    assert cast.scales.shape[1] == (2 if scale_format == "ue8m0" else 5)
    if scale_format != "ue8m0":
        assert (cast.scales.frexp().mantissa == 0.5).all() == (scale_format == "pow2")

    scales = mine.x[:, :3].float().T.contiguous().T
    carried = ep.dispatch_fp8(mine.x.to(torch.float8_e4m3fn), plan, scales=scales)
    assert_equal(carried.rows.float(), expected.to(torch.float8_e4m3fn).float())
    assert_equal(carried.scales, expected[:, :3].float())


@pytest.mark.ranks(1, 4)
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("name", PLANS)
def test_gradients_reach_tokens_weights_and_bias(world, name, dtype):
    batch = make_batches(world, dtype=dtype)[world.rank]
    assert_same_with_gradients(lambda *inputs: layer(*inputs, **PLANS[name]), batch)


@pytest.mark.ranks(4, nodes="0011", devices=["cpu"])
def test_gradients_across_nodes(world):
    assert_same_with_gradients(layer, make_batches(world)[world.rank])


@pytest.mark.ranks(4)
def test_no_rank_has_tokens(world):
    assert_same_with_gradients(layer, make_batches(world, tokens=0)[world.rank])


@pytest.mark.ranks(2)
def test_float16_gradients_have_the_range_of_the_forward_pass(world):
    x = torch.full((1, 8), 512, dtype=torch.float16, device=world.device, requires_grad=True)
    weights = torch.full((1, 1), 2.0**-26, device=world.device, requires_grad=True)
    plan = ep.plan(torch.tensor([[1 - world.rank]], device=world.device), 2)
    ep.combine(ep.dispatch(x, plan).rows, plan, weights).backward(torch.full_like(x, 2**14))
    assert weights.grad.item() == 8 * 512 * 2**14
    assert x.grad.tolist() == [[2**-12] * 8]


@pytest.mark.ranks(2)
def test_forward_mode_derivatives_are_refused_and_not_taken_for_zero(world):
    x = torch.ones(1, 8, device=world.device)
    plan = ep.plan(torch.tensor([[1 - world.rank]], device=world.device), 2)
    for call in (ep.dispatch, ep.combine):
        with pytest.raises(NotImplementedError, match="forward-mode"), forward_ad.dual_level():
            call(forward_ad.make_dual(x, x), plan)
    with pytest.raises(NotImplementedError, match="forward-mode"):
        torch.func.jvp(lambda rows: ep.combine(rows, plan), (x,), (x,))
    with forward_ad.dual_level():
        assert_equal(ep.combine(ep.dispatch(x, plan).rows, plan), x)


@pytest.mark.ranks(4)
def test_second_derivatives(world):
    batch = make_batches(world)[world.rank]
    results = []
    for compute in (layer, lambda *inputs: scaled_sum(Batch(*inputs))):
        x, weights = (t.clone().requires_grad_() for t in (batch.x, batch.weights))
        loss = compute(x, batch.topk_idx, weights).sin().sum()
        slopes = torch.autograd.grad(loss, (x, weights), create_graph=True)
        results.append(torch.autograd.grad(sum(s.sin().sum() for s in slopes), (x, weights)))
    torch.testing.assert_close(*results, rtol=1e-3, atol=1e-2)


@pytest.mark.ranks(4)
def test_plans_outlive_checkpoints_and_offloading(world):
    def offloaded(*inputs):
        with torch.autograd.graph.saved_tensors_hooks(torch.clone, torch.clone):
            out = layer(*inputs)
        gc.collect()
        return out

    batch = make_batches(world)[world.rank]
    assert_same_with_gradients(offloaded, batch)
    assert_same_with_gradients(lambda *t: checkpoint(layer, *t, use_reentrant=False), batch)
    assert not ep.route_keys._routes, "a plan outlives its last use"


@pytest.mark.ranks(4)
@pytest.mark.parametrize("backend", ["gloo", "nccl"])
def test_beside_a_subgroup_of_another_backend(world, backend):
    # NCCL connects at its first collective, so it need not accept ranks that share a GPU.
    backend = backend if world.device.type == "cuda" else "gloo"
    group, _ = dist.new_subgroups_by_enumeration([[0, 2], [1, 3]], backend=backend)
    half = type(world)(dist.get_rank(group), 2, world.device, None)
    batch = make_batches(half, seed=world.rank % 2)[half.rank]
    assert_same_with_gradients(lambda *inputs: layer(*inputs, group=group), batch)
    dist.destroy_process_group(group)


@pytest.mark.ranks(2, devices=["cpu"])
def test_expert_calls_are_not_ordered_with_the_groups_collectives(world):
    batch, total = make_batches(world, tokens=5)[world.rank], torch.ones(4)
    layer(batch.x, batch.topk_idx, batch.weights)
    if world.rank == 0:
        work = dist.all_reduce(total, async_op=True)
    assert_near(layer(batch.x, batch.topk_idx, batch.weights), scaled_sum(batch))
    if world.rank == 1:
        work = dist.all_reduce(total, async_op=True)
    work.wait()
    assert total.tolist() == [2] * 4


@pytest.mark.ranks(2, devices=["cpu"])
def test_the_groups_collectives_outlive_a_failed_expert_call(world):
    group, total = dist.new_group(), torch.ones(4)
    with pytest.raises(dist.DistBackendError):
        ep.plan(torch.zeros(3, 1, dtype=torch.int64), 2 + 2 * world.rank, group)
    dist.all_reduce(total, group=group)
    assert total.tolist() == [2] * 4
    dist.destroy_process_group(group)


@pytest.mark.ranks(2)
@pytest.mark.parametrize("name", ["slabs", "by_rank_capacity", "by_expert"])
def test_compiles_whole_with_a_capacity(world, name):
    torch.compiler.reset()
    compiled = torch.compile(
        lambda *inputs: layer(*inputs, **PLANS[name]),
        fullgraph="capacity" in PLANS[name],
        backend="inductor" if USES_INDUCTOR else "aot_eager",
    )
    for seed in range(2):
        assert_same_with_gradients(compiled, make_batches(world, seed=seed)[world.rank])


@pytest.mark.ranks(2)
@pytest.mark.parametrize("name", ["slabs", "by_rank_capacity"])
def test_compiles_under_activation_checkpointing(world, name):
    def checkpointed(*inputs):
        return checkpoint(lambda *t: layer(*t, **PLANS[name]), *inputs, use_reentrant=False)

    torch.compiler.reset()
    backend = "inductor" if USES_INDUCTOR else "aot_eager"
    compiled = torch.compile(checkpointed, fullgraph=True, backend=backend)
    assert_same_with_gradients(compiled, make_batches(world)[world.rank])


@pytest.mark.ranks(2)
@pytest.mark.skipif(not USES_INDUCTOR, reason="Inductor is slow on a CPU: STRETTO_TEST_INDUCTOR=1")
def test_inductor_keeps_the_calls_of_a_rank_without_tokens(world):
    """An empty residual sum reads nothing, so to a compiler the calls before it look unused."""

    def two_layers(x, topk_idx, weights, bias):
        first = layer(x, topk_idx, weights, **PLANS["slabs"]) * 0.25
        return bias + first + layer(x, topk_idx, weights, **PLANS["by_rank_capacity"]) * 0.75

    torch.compiler.reset()
    compiled = torch.compile(two_layers, fullgraph=True)
    assert_same_with_gradients(compiled, make_batches(world)[world.rank])


def there_and_back(x, topk_idx, **options):
    plan = ep.plan(topk_idx, dist.get_world_size() * LOCAL_EXPERTS, **options)
    return ep.combine(ep.dispatch(x, plan).rows, plan)


@pytest.mark.ranks(2, devices=["cuda"])
def test_inductors_own_graphs_are_kept_away(world):
    torch.compiler.reset()
    compiled = torch.compile(there_and_back, fullgraph=True, mode="reduce-overhead")
    for seed in range(4):
        batch = make_batches(world, seed=seed, tokens=8)[world.rank]
        out = compiled(batch.x, batch.topk_idx, capacity=ROOMY)
        assert_near(out, batch.x * (batch.topk_idx >= 0).sum(1, keepdim=True))


@pytest.mark.ranks(2)
def test_a_dispatch_mode_sees_the_calls_of_an_exact_plan(world):
    seen = []

    class Recorder(TorchDispatchMode):
        def __torch_dispatch__(self, op, types, args=(), kwargs=None):
            seen.append(op.name())
            return op(*args, **kwargs or {})

    batch = make_batches(world, tokens=5)[world.rank]
    with Recorder():
        there_and_back(batch.x, batch.topk_idx)
    assert {"stretto::ep_dispatch", "stretto::ep_combine"} <= set(seen)


@pytest.mark.ranks(2)
def test_a_lazy_conjugate_arrives_conjugated(world):
    batches = make_batches(world, tokens=5)
    values = [batch.x * 1j for batch in batches]
    plan = ep.plan(batches[world.rank].topk_idx, world.size * LOCAL_EXPERTS, layout="by_rank")
    places, _, _ = by_rank(batches, world.rank)
    assert_equal(ep.dispatch(values[world.rank].conj(), plan).rows, -rows_at(values, places))
    negated = torch._neg_view(values[world.rank])
    assert_equal(ep.dispatch(negated, plan).rows, -rows_at(values, places))


@pytest.mark.ranks(2)
@pytest.mark.parametrize("name", ["by_expert", "capacity"])
def test_lazy_biases_scales_and_zeros_equal_their_resolved_copies(world, name):
    batch = make_batches(world, tokens=5)[world.rank]
    plan = ep.plan(batch.topk_idx, world.size * LOCAL_EXPERTS, **PLANS[name])
    quantised = batch.x.to(torch.float8_e4m3fn)
    rows = ep.dispatch(batch.x, plan).rows

    def results(x, weights):
        return [
            ep.dispatch(x, plan).rows,
            ep.dispatch_fp8(quantised, plan, scales=weights).scales,
            ep.combine(rows, plan, weights, x),
        ]

    def negated(tensor):
        return torch._neg_view(-tensor)

    def zeroed(tensor):
        return torch._efficientzerotensor(tensor.shape, dtype=tensor.dtype, device=tensor.device)

    def expanded(tensor):
        return tensor.new_ones(()).expand_as(tensor)

    forms = [(negated, torch.clone), (zeroed, torch.zeros_like), (expanded, torch.ones_like)]
    for lazy, plain in forms:
        expected = results(plain(batch.x), plain(batch.weights))
        for one, other in zip(results(lazy(batch.x), lazy(batch.weights)), expected, strict=True):
            assert_equal(one, other)


@pytest.mark.ranks(2)
def test_ops_agree_with_their_fake_forms(world):
    batch = make_batches(world, hidden=256, dtype=torch.bfloat16, tokens=5)[world.rank]
    for name in ("slabs", "by_rank_capacity"):
        plan = ep.plan(batch.topk_idx, world.size * LOCAL_EXPERTS, **PLANS[name])
        sizes = TOP_K, plan.layout == "by_rank"
        received = ep.dispatch(batch.x, plan, batch.weights)
        for op, *arguments in [
            (ep.ops.dispatch, batch.x, batch.weights, None, 3, ROOMY),
            (ep.ops.dispatch, batch.x, None, batch.weights, 0, ROOMY),
            (ep.ops.combine, received.rows, None, received.weights, batch.x, 5),
        ]:
            arguments = (plan._route_key, *arguments, *sizes)
            torch.library.opcheck(op, arguments, test_utils="test_faketensor")


@pytest.mark.ranks(4, devices=["cuda"])
@pytest.mark.parametrize("pooled", [False, True])
def test_graph_replays_with_new_routing(world, pooled):
    batch = make_batches(world, dtype=torch.bfloat16)[world.rank]
    layer(batch.x, batch.topk_idx, batch.weights, **PLANS["capacity"])
    graph, pool = torch.cuda.CUDAGraph(), stretto.new_pool()
    with torch.cuda.graph(graph, pool=pool.id if pooled else None):
        outs = [
            layer(batch.x, batch.topk_idx, batch.weights, **PLANS["capacity"]) for _ in range(3)
        ]
        plan = ep.plan(batch.topk_idx, world.size * LOCAL_EXPERTS, capacity=ROOMY)
        rows = ep.dispatch(batch.x, plan).rows
    assert is_in_library_memory(rows)
    assert is_in_library_memory(outs[0]) == (pooled and len(batch.x) > 0)
    for seed in range(1, 4):
        new = make_batches(world, dtype=torch.bfloat16, seed=seed)[world.rank]
        assert_near(layer(new.x, new.topk_idx, new.weights), scaled_sum(new))
        for field, value in vars(new).items():
            getattr(batch, field).copy_(value)
        graph.replay()
        for out in outs:
            assert_near(out, scaled_sum(new))


@pytest.mark.ranks(2, outliving=True)
def test_overflow_raises_unless_dropping_is_asked_for(world):
    x = torch.ones(5, 8, device=world.device)
    to_first = torch.zeros(5, 1, dtype=torch.int64, device=world.device)

    plan = ep.plan(to_first, 2, capacity=7, drop_overflow=True)
    out = ep.combine(ep.dispatch(x, plan).rows, plan)
    assert out[:, 0].tolist() == [[1, 1, 1, 1, 1], [1, 1, 0, 0, 0]][world.rank]
    assert plan.dropped_rows() == [3, 0][world.rank]
    assert plan.expert_offsets.tolist() == [[0, 7], [0, 0]][world.rank]

    plan = ep.plan(to_first, 2, capacity=[7, None][world.rank], drop_overflow=True)
    assert plan.dropped_rows() == [3, 0][world.rank]

    with pytest.raises(ep.CapacityError, match=r"go to rank 0 .*drop_overflow"):
        ep.plan(to_first, 2, capacity=7).check()


@pytest.mark.ranks(2)
def test_bad_arguments_are_named_and_harm_nothing(world):
    batch = make_batches(world, tokens=5)[world.rank]
    x, idx, weights, experts = batch.x, batch.topk_idx, batch.weights, world.size * LOCAL_EXPERTS
    plan, flat = ep.plan(idx, experts), ep.plan(idx, experts, layout="by_rank")
    rows = ep.dispatch(x, plan).rows
    for message, call in {
        "topk_idx is torch.float32": lambda: ep.plan(weights, experts),
        r"topk_idx has shape \[20\]": lambda: ep.plan(idx.flatten(), experts),
        "num_experts is 7": lambda: ep.plan(idx, 7),
        "top_k is 36": lambda: ep.plan(idx.repeat(1, 9), experts),
        "layout is 'flat'": lambda: ep.plan(idx, experts, layout="flat"),
        "capacity 0": lambda: ep.plan(idx, experts, capacity=0),
        "slabs need": lambda: ep.plan(idx, experts, layout="slabs"),
        "max_tokens": lambda: ep.plan(idx, experts, max_tokens=4),
        "sms is -1": lambda: ep.plan(idx, experts, sms=-1),
        "topk_idx.* -1 to 5": lambda: ep.plan(idx + experts, experts),
        "'world' is not a process group": lambda: ep.plan(idx, experts, "world"),
        r"x has shape \[4, 24\], but must have \[5, any\]": lambda: ep.dispatch(x[1:], plan),
        r"topk_weights has shape \[5, 3\]": lambda: ep.dispatch(x, plan, weights[:, 1:]),
        "gradients need": lambda: ep.dispatch(x.double().requires_grad_(), plan),
        "must be torch.bfloat16": lambda: ep.dispatch_fp8(x, plan),
        "no gradient": lambda: ep.dispatch_fp8(x.bfloat16().requires_grad_(), plan),
        "rows has shape": lambda: ep.combine(rows[1:], plan),
        "rows is torch.float64": lambda: ep.combine(rows.double(), plan),
        "bias is torch.float16": lambda: ep.combine(rows, plan, bias=x.half()),
        "several slots": lambda: ep.combine(rows, flat, weights),
        "not grouped": flat.split_sizes,
    }.items():
        with pytest.raises((ValueError, TypeError), match=message):
            call()
    assert_near(layer(x, idx, weights), scaled_sum(batch))


@pytest.mark.ranks(2, outliving=True)
@pytest.mark.parametrize("cause", ["mismatch", "timeout", "interrupt"])
def test_a_broken_call_raises_on_all_ranks(world, cause):
    group = dist.new_group(backend="gloo", timeout=timedelta(seconds=100))
    idx = torch.zeros(3, 1, dtype=torch.int64, device=world.device)
    ep.plan(idx, 2, group)
    dist.barrier(world.gloo)
    if cause == "mismatch":
        with pytest.raises(dist.DistBackendError):
            ep.plan(idx, 2 + 2 * world.rank, group)
    elif world.rank == 0 and cause == "timeout":
        # Setting up within so short a time would fail on a busy machine.
        ep.queues.queue_of(group)._timeout /= 500
        with pytest.raises(dist.DistBackendError, match=r"timeout of 0\.2 s"):
            ep.plan(idx, 2, group)
    elif world.rank == 0:
        thread, waiting = threading.get_ident(), ep.queues._wait.__code__
        press_ctrl_c_when(lambda: sys._current_frames()[thread].f_code is waiting)
        with pytest.raises(KeyboardInterrupt):
            ep.plan(idx, 2, group)
    dist.barrier(world.gloo)
    with pytest.raises(dist.DistBackendError):
        for _ in range(2):  # What rank 0 had sent may be enough for one.
            ep.plan(idx, 2, group)
