"""stretto.ep's backward pass where a rank gets no rows, and runs no expert."""

import gc
import weakref

import pytest
import torch
import torch.distributed as dist
from torch.utils.checkpoint import checkpoint

from experts import USES_INDUCTOR, assert_near
from stretto import ep

HIDDEN = 8
BACKEND = "inductor" if USES_INDUCTOR else "aot_eager"

# What a rank without rows gives to combine.
STAND_INS = {
    "zeros": lambda rows, x, gain: torch.zeros_like(rows),
    "leaf": lambda rows, x, gain: torch.zeros_like(rows, requires_grad=True),
    "tokens": lambda rows, x, gain: x[:1].expand_as(rows) * 0,
    "parameter": lambda rows, x, gain: torch.zeros_like(rows) * gain,
}


def expert(rows, gain):
    return (rows * gain).sin()


def make_inputs(world, needs="x weights gain", idle=False):
    """All tokens go to the last rank's expert. If `idle`, the other ranks have none."""
    tokens = 0 if idle and not is_host(world) else 3
    inputs = {"x": torch.randn(tokens, HIDDEN), "weights": torch.rand(tokens, 1)}
    inputs["gain"] = torch.linspace(1, 2, HIDDEN)
    return [t.to(world.device).requires_grad_(name in needs) for name, t in inputs.items()]


def is_host(world):
    return world.rank == world.size - 1


def make_plan(x, **options):
    ranks = dist.get_world_size()
    return ep.plan(torch.full((len(x), 1), ranks - 1, device=x.device), ranks, **options)


def layer(x, weights, gain, plan=None, stand_in="zeros"):
    plan = plan or make_plan(x)
    rows = ep.dispatch(x, plan).rows
    rows = expert(rows, gain) if len(rows) else STAND_INS[stand_in](rows, x, gain)
    return ep.combine(rows, plan, weights)


def local_layer(x, weights, gain):
    return expert(x, gain) * (1 if weights is None else weights)


def assert_gradients(world, inputs, function, reference=local_layer):
    """The host's gain has the gradient of all ranks' tokens."""
    results = []
    for compute in (function, reference):
        leaves = [t if t is None else t.detach().requires_grad_(t.requires_grad) for t in inputs]
        out = compute(*leaves)
        out.square().sum().backward()
        results.append([out, *(t if t is None else t.grad for t in leaves)])
    (*actual, gain_grad), (*expected, share) = results
    torch.testing.assert_close(actual, expected)
    total = share.cpu()
    dist.all_reduce(total, group=world.gloo)
    if is_host(world):
        torch.testing.assert_close(gain_grad.cpu(), total, rtol=1e-4, atol=1e-4)


@pytest.mark.ranks(2)
@pytest.mark.parametrize("stand_in", STAND_INS)
@pytest.mark.parametrize("needs", ["x weights gain", "x gain", "weights gain"])
def test_any_tensor_may_stand_for_the_experts_output(world, needs, stand_in):
    inputs = make_inputs(world, needs)
    assert_gradients(world, inputs, lambda *t: layer(*t, stand_in=stand_in))


@pytest.mark.ranks(2, 4)
def test_a_rank_without_tokens_or_rows(world):
    assert_gradients(world, make_inputs(world, idle=True), layer)


@pytest.mark.ranks(2)
@pytest.mark.parametrize("options", [{"layout": "by_rank"}, {"capacity": 16}], ids=str)
def test_dispatched_weights_get_their_gradient(world, options):
    def weighted_by_experts(x, weights, gain):
        plan = make_plan(x, **options)
        rows, weights, _, _ = ep.dispatch(x, plan, weights)
        if not is_host(world):
            return ep.combine(torch.zeros_like(rows), plan)
        return ep.combine(expert(rows, gain) * weights.view(-1, 1), plan)

    for needs in ("x weights gain", "weights gain"):
        assert_gradients(world, make_inputs(world, needs), weighted_by_experts)


@pytest.mark.ranks(2)
@pytest.mark.parametrize("stand_in", ["zeros", "tokens"])
def test_one_plan_serves_several_layers_and_steps(world, stand_in):
    plan = make_plan(make_inputs(world)[0])

    def twice(compute):
        def both(x, weights, gain):
            x = x.exp()
            x = x + compute(x, weights, gain)
            return compute(x, weights, gain)

        return both

    for needs in ("x weights gain", "x gain"):
        split = twice(lambda *t: layer(*t, plan, stand_in))
        assert_gradients(world, make_inputs(world, needs), split, twice(local_layer))


@pytest.mark.ranks(2)
def test_two_dispatches_and_two_combines(world):
    def split(x, weights, gain):
        plan = make_plan(x)
        first, second = ep.dispatch(x, plan).rows, ep.dispatch(x.cos(), plan).rows
        skipped = torch.zeros_like(first)
        ep.combine(skipped, plan)
        outs = (expert(first * second, gain), second) if len(first) else (skipped, skipped)
        return ep.combine(outs[0], plan) + ep.combine(outs[1], plan, weights)

    def whole(x, weights, gain):
        return expert(x * x.cos(), gain) + x.cos() * weights

    assert_gradients(world, make_inputs(world), split, whole)


@pytest.mark.ranks(2)
def test_batches_that_share_a_plan_keep_their_own_backward_passes(world):
    batches = [make_inputs(world)[0] for _ in range(2)]
    plan = make_plan(batches[0])
    arrived = [ep.dispatch(x.exp(), plan).rows for x in batches]
    for x, out in zip(batches, [ep.combine(rows.sin(), plan) for rows in arrived], strict=True):
        out.sum().backward()
        assert_near(x.grad, (x.exp().cos() * x.exp()).detach())


@pytest.mark.ranks(2)
def test_a_dispatch_that_had_its_backward_pass_is_not_run_again(world):
    inputs = make_inputs(world)
    plan = make_plan(inputs[0])
    ep.dispatch(inputs[0].exp(), plan).rows.sum().backward()
    assert_gradients(world, inputs, lambda *t: layer(*t, plan))


@pytest.mark.ranks(2)
def test_a_plan_keeps_no_graph_that_was_combined_and_few_others(world):
    x, weights, gain = make_inputs(world)
    plan = make_plan(x)

    def is_kept(use):
        leaf = x.detach().requires_grad_()
        use(leaf)
        return weakref.ref(leaf)

    gc.disable()
    try:
        assert is_kept(lambda leaf: layer(leaf, weights, gain, plan))() is None
        uncombined = [is_kept(lambda leaf: ep.dispatch(leaf, plan)) for _ in range(9)]
        assert not any(leaf() is not None for leaf in uncombined[:5])
        plan = None
        assert not any(leaf() is not None for leaf in uncombined)
    finally:
        gc.enable()


@pytest.mark.ranks(2)
@pytest.mark.parametrize("reentrant", [False, True])
@pytest.mark.parametrize("weighted", [False, True])
def test_checkpoints_recompute_the_same_calls(world, weighted, reentrant):
    outer = make_plan(make_inputs(world)[0])
    for plan, needs in [(None, "x weights gain"), *[(outer, "x gain")] * 2]:
        x, weights, gain = make_inputs(world, needs)
        inputs = x, weights if weighted else None, gain
        assert_gradients(
            world,
            inputs,
            lambda *t, plan=plan: checkpoint(layer, *t, plan, use_reentrant=reentrant),
        )


@pytest.mark.ranks(2)
def test_second_derivatives(world):
    x, weights, gain = make_inputs(world, "x")
    results = []
    for compute in (layer, local_layer):
        (slope,) = torch.autograd.grad(compute(x, weights, gain).sin().sum(), x, create_graph=True)
        results.append(torch.autograd.grad(slope.sin().sum(), x))
    torch.testing.assert_close(*results, rtol=1e-4, atol=1e-4)


def whole_and_checkpointed(*inputs):
    return checkpoint(layer, *inputs, use_reentrant=False)


def dispatch_checkpointed(x, weights, gain, plan):
    rows = checkpoint(lambda x: ep.dispatch(x, plan).rows, x, use_reentrant=False)
    return ep.combine(expert(rows, gain) if len(rows) else rows.detach(), plan, weights)


@pytest.mark.ranks(2)
@pytest.mark.parametrize("scope", ["plan", "layer", "checkpoint", "half", "dispatch", "combine"])
def test_compiled(world, scope):
    torch.compiler.reset()

    def compiled(function):
        return torch.compile(function, backend=BACKEND, fullgraph=scope != "plan")

    def in_parts(x, weights, gain, plan):
        dispatch = compiled(ep.dispatch) if scope == "dispatch" else ep.dispatch
        combine = compiled(ep.combine) if scope == "combine" else ep.combine
        rows = dispatch(x, plan).rows
        return combine(expert(rows, gain) if len(rows) else torch.zeros_like(rows), plan, weights)

    function = {
        "plan": compiled(lambda *inputs: layer(*inputs, "tokens")),
        "layer": compiled(layer),
        "checkpoint": compiled(whole_and_checkpointed),
        "half": compiled(dispatch_checkpointed),
    }.get(scope, in_parts)
    plan = None if scope == "plan" else make_plan(make_inputs(world)[0])
    for needs in ("x gain", "x gain", "x weights gain"):
        assert_gradients(world, make_inputs(world, needs), lambda *t: function(*t, plan))


@pytest.mark.ranks(4, devices=["cuda"])
def test_a_graph_replays_both_passes(world):
    x, weights, gain = make_inputs(world, "x")

    def step():
        plan = make_plan(x, capacity=16)
        rows = ep.dispatch(x, plan).rows
        rows = expert(rows, gain) if is_host(world) else torch.zeros_like(rows)
        return torch.autograd.grad(ep.combine(rows, plan, weights).sum(), x)[0]

    step()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        gradient = step()
    for _ in range(2):
        x.detach().normal_()
        graph.replay()
        assert_near(gradient, (x.detach() * gain).cos() * gain * weights)
