"""Times dispatch and combine, and a whole layer, in interleaved rounds of checked variants.

    torchrun --nproc-per-node 8 time_moe.py --device cuda

A time is the median over rounds of the slowest rank's mean, by the wall clock, Python included.
"""

import argparse
import statistics
import time
from collections.abc import Callable
from functools import partial

import torch
import torch.distributed as dist
from moe_layer import MoeLayer, start
from torch import Tensor

import stretto
from stretto import ep

Variants = dict[str, Callable[[], Tensor]]


def exchange_variants(layer: MoeLayer, x: Tensor) -> tuple[Variants, Tensor]:
    """Plan, dispatch and combine as ucc_perftest runs them, with experts that return their rows."""
    weights, topk_idx = layer.route(x)
    make_plan = partial(ep.plan, topk_idx, layer.num_experts, layout="by_rank", max_tokens=len(x))
    exact = make_plan()
    pooled = ep.dispatch(x, exact).rows
    spare = exact.num_rows // 8
    roomy = stretto.empty(exact.num_rows + spare, x.shape[1], dtype=x.dtype, device=x.device)
    roomy[: exact.num_rows] = pooled

    def exchange(outputs: Tensor, capacity: int | None) -> Tensor:
        plan = make_plan(capacity=capacity, zero_unused=False)
        ep.dispatch(x, plan, weights)
        return ep.combine(outputs, plan)

    owners = topk_idx // (layer.num_experts // dist.get_world_size())
    ranks = x.new_zeros(len(x), dist.get_world_size()).scatter_(1, owners, 1).sum(1, keepdim=True)
    return {
        "capacity, pool": partial(exchange, roomy, len(roomy)),
        "exact, pool": partial(exchange, pooled, None),
        "exact, no pool": partial(exchange, pooled.clone(), None),
    }, x * ranks


def layer_without_pool(layer: MoeLayer, x: Tensor) -> Tensor:
    weights, topk_idx = layer.route(x)
    plan = ep.plan(topk_idx, layer.num_experts, alignment=8)
    ends = plan.expert_offsets[1:].int()
    inner = layer.experts.inner(ep.dispatch(x, plan).rows, ends)
    return ep.combine(layer.experts.outer(inner, ends), plan, weights)


def layer_by_sorting(layer: MoeLayer, x: Tensor) -> Tensor:
    weights, topk_idx = layer.route(x)
    order = topk_idx.flatten().argsort(stable=True)
    sent = topk_idx.flatten().bincount(minlength=layer.num_experts).view(dist.get_world_size(), -1)
    received = torch.empty_like(sent)
    dist.all_to_all_single(received, sent)
    to_each, from_each = torch.stack([sent, received]).sum(2).tolist()
    rows = x.new_empty(sum(from_each), x.shape[1])
    dist.all_to_all_single(rows, x[order // layer.top_k], from_each, to_each)

    local = torch.arange(received.numel(), device=x.device) % received.shape[1]
    by_expert = local.repeat_interleave(received.flatten(), output_size=len(rows)).argsort()
    ends = received.sum(0).cumsum(0).int()
    rows[by_expert] = layer.experts.outer(layer.experts.inner(rows[by_expert], ends), ends)

    returned = x.new_empty(len(order), x.shape[1])
    dist.all_to_all_single(returned, rows, to_each, from_each)
    slots = returned[order.argsort()].view(len(x), layer.top_k, -1)
    return torch.bmm(weights.to(x.dtype)[:, None], slots)[:, 0]


def seconds_of(variant: Callable[[], Tensor], calls: int, expected: Tensor) -> float:
    wait = torch.get_device_module(expected.device).synchronize
    wait()
    dist.all_reduce(torch.zeros(1))
    begun = time.perf_counter()
    for _ in range(calls):
        result = variant()
    wait()
    seconds = torch.tensor((time.perf_counter() - begun) / calls)
    dist.all_reduce(seconds, dist.ReduceOp.MAX)
    error = (result.float() - expected).norm() / expected.float().norm()
    if not error < 0.01:
        raise SystemExit(f"a result is wrong: its relative error is {error:.2g}")
    return float(seconds)


def compare(title: str, variants: Variants, expected: Tensor, rounds: int, calls: int) -> None:
    times: dict[str, list[float]] = {name: [] for name in variants}
    for _ in range(1 + rounds):
        for name, variant in variants.items():
            times[name].append(seconds_of(variant, calls, expected) * 1e6)
    if dist.get_rank() != 0:
        return
    print(title)
    first = statistics.median(next(iter(times.values()))[1:])
    for name, (_warm_up, *each) in times.items():
        median = statistics.median(each)
        spread = f"{min(each):.0f} to {max(each):.0f}"
        print(f"  {name:32}{median:10.0f} us ({spread}) {median / first:6.2f}x", flush=True)


@torch.no_grad()
def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    sizes = {"tokens": 4096, "hidden": 7168, "inner": 2048, "experts": 256, "top-k": 8, "rounds": 5}
    for name, default in sizes.items():
        parser.add_argument(f"--{name}", type=int, default=default, help=f"default: {default}")
    options = parser.parse_args()
    device = start(options.device)

    torch.set_default_dtype(torch.bfloat16)
    with device:
        layer = MoeLayer(options.hidden, options.inner, options.experts, options.top_k)
        torch.manual_seed(1 + dist.get_rank())
        x = torch.randn(options.tokens, options.hidden)
    torch.set_default_dtype(torch.float32)

    compare("plan, dispatch and combine", *exchange_variants(layer, x), options.rounds, calls=20)
    layers: Variants = {
        "stretto.ep, pool": partial(layer, x),
        "stretto.ep, no pool": partial(layer_without_pool, layer, x),
        "argsort and all_to_all_single": partial(layer_by_sorting, layer, x),
    }
    compare("a layer's forward pass", layers, layer_by_sorting(layer, x), options.rounds, calls=2)
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
