"""stretto.ep's backward pass where a rank gets no rows, and runs no expert."""

import gc
import weakref

import pytest
import torch
import torch.distributed as dist
from torch.utils.checkpoint import checkpoint

from experts import assert_near
from stretto import ep

HIDDEN = 8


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


def layer(x, weights, gain, plan=None):
    plan = plan or make_plan(x)
    return second_half(ep.dispatch(x, plan).rows, weights, gain, plan)


def second_half(rows, weights, gain, plan, skips=True):
    rows = torch.zeros_like(rows) if skips and len(rows) == 0 else expert(rows, gain)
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
@pytest.mark.parametrize("needs", ["x weights gain", "x gain", "weights gain"])
def test_zeros_may_stand_for_the_experts_output(world, needs):
    assert_gradients(world, make_inputs(world, needs), layer)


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
def test_one_plan_serves_several_layers_and_steps(world):
    plan = make_plan(make_inputs(world)[0])

    def twice(compute):
        def both(x, weights, gain):
            x = x.exp()
            x = x + compute(x, weights, gain)
            return compute(x, weights, gain)

        return both

    for needs in ("x weights gain", "x gain"):
        split = twice(lambda *t: layer(*t, plan))
        assert_gradients(world, make_inputs(world, needs), split, twice(local_layer))


@pytest.mark.ranks(2)
def test_two_combines_of_one_dispatch(world):
    def split(x, weights, gain):
        plan = make_plan(x)
        rows = ep.dispatch(x, plan).rows
        return second_half(rows, None, gain, plan) + second_half(rows, weights, gain, plan)

    def whole(x, weights, gain):
        return expert(x, gain) * (1 + weights)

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
        assert not any(leaf() is not None for leaf in uncombined[:7])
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


@pytest.mark.ranks(2)
@pytest.mark.parametrize(("reentrant", "skips"), [(False, False), (False, True), (True, False)])
def test_a_checkpoint_may_begin_after_the_dispatch(world, reentrant, skips):
    def split(x, weights, gain):
        plan = make_plan(x)
        rows = ep.dispatch(x.exp(), plan).rows
        return checkpoint(second_half, rows, weights, gain, plan, skips, use_reentrant=reentrant)

    assert_gradients(world, make_inputs(world), split, lambda x, *t: local_layer(x.exp(), *t))


@pytest.mark.ranks(2)
def test_the_two_halves_may_have_separate_backward_passes(world):
    x, weights, gain = make_inputs(world, "x")
    plan = make_plan(x)
    rows = ep.dispatch(x.exp(), plan).rows
    staged = rows.detach().requires_grad_()
    second_half(staged, weights, gain, plan, skips=False).sum().backward()
    rows.backward(staged.grad)
    assert_near(x.grad, torch.autograd.grad(local_layer(x.exp(), weights, gain).sum(), x)[0])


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
