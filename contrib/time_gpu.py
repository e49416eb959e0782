"""Times expert calls and all_reduce on GPUs as a PyTorch program makes them, with results checked.

    torchrun --nproc-per-node 8 time_gpu.py

A time is the median over rounds of the slowest rank's mean, in microseconds. Options are the
defaults and tensors are ordinary, unless a row says otherwise.
"""

import argparse
import itertools
import os
import statistics
import time
from collections.abc import Callable, Iterator
from typing import Any, Literal, NamedTuple

import torch
import torch.distributed as dist
from torch import Tensor

from stretto import deep_ep, ep

HIDDEN, EXPERTS, TOP_K = 7168, 256, 8
Layout = Literal["by_rank", "by_expert"]


class Case(NamedTuple):
    name: str
    call: Callable[[], Tensor]
    is_right: Callable[[Tensor], bool]
    in_graph: bool = True
    calls: int = 20


class Tokens:
    """A rank's tokens, with small integers so that every sum is exact."""

    def __init__(self, count: int, layout: Layout) -> None:
        ranks = dist.get_world_size()
        self.layout = layout
        self.x = torch.randint(-8, 8, (count, HIDDEN), device="cuda").bfloat16()
        self.topk_idx = torch.rand(count, EXPERTS, device="cuda").topk(TOP_K).indices
        owners = self.topk_idx // (EXPERTS // ranks)
        visited = self.x.new_zeros(count, ranks).scatter_(1, owners, 1).sum(1, keepdim=True)
        self.sums = self.x * (visited if layout == "by_rank" else TOP_K)
        # By rank, this is enough for any routing. By expert, it is enough for this one.
        self.capacity = ranks * count if layout == "by_rank" else TOP_K * count * 9 // 8 + 32

    def plan(self, zero_unused: bool = True) -> ep.Plan:
        return ep.plan(
            self.topk_idx,
            EXPERTS,
            layout=self.layout,
            capacity=self.capacity,
            max_tokens=len(self.x),
            zero_unused=zero_unused,
        )

    def dispatch(self, zero_unused: bool = True) -> Tensor:
        return ep.dispatch(self.x, self.plan(zero_unused)).rows

    def round_trip(self, zero_unused: bool = True) -> Tensor:
        plan = self.plan(zero_unused)
        return ep.combine(ep.dispatch(self.x, plan).rows, plan)

    def are_sums(self, result: Tensor) -> bool:
        return torch.equal(result, self.sums)


def round_trips(count: int, layout: Layout) -> Iterator[Case]:
    tokens = Tokens(count, layout)
    name = f"round trip {layout}, {count} tokens"
    yield Case(name, tokens.round_trip, tokens.are_sums)
    yield Case(f"{name}, zero_unused=False", lambda: tokens.round_trip(False), tokens.are_sums)
    if count == 1 and layout == "by_rank":
        yield Case(f"{name}, eager", tokens.round_trip, tokens.are_sums, in_graph=False, calls=100)


def long_calls(layout: Layout) -> Iterator[Case]:
    tokens = Tokens(4096, layout)
    plan = tokens.plan()
    rows = ep.dispatch(tokens.x, plan).rows.clone()

    def returns(received: Tensor) -> bool:
        return tokens.are_sums(ep.combine(received, plan))

    name = f"{layout}, 4096 tokens"
    yield Case(f"dispatch {name}", tokens.dispatch, returns, calls=3)
    yield Case(f"combine {name}", lambda: ep.combine(rows, plan), tokens.are_sums, calls=3)
    name += ", zero_unused=False"
    yield Case(f"dispatch {name}", lambda: tokens.dispatch(False), returns, calls=3)

    x = tokens.x.to(torch.float8_e4m3fn)
    scales = torch.ones(len(x), HIDDEN // 128, device="cuda")
    yield Case(
        f"dispatch FP8 {name}",
        lambda: ep.dispatch_fp8(x, tokens.plan(False), scales=scales).rows,
        lambda received: returns(received.bfloat16()),
        calls=3,
    )


class LowLatencyLayer:
    """DeepEP's calls, which cast to FP8. Scales are powers of two, so that the cast is exact."""

    def __init__(self, count: int, with_hooks: bool) -> None:
        self.tokens = Tokens(count, "by_expert")
        self.with_hooks = with_hooks
        self.buffer = deep_ep.Buffer(dist.group.WORLD, low_latency_mode=True)
        self.weights = torch.ones(count, TOP_K, device="cuda")
        self.received: Any = None
        self.handle: Any = None
        self.hook: Callable[[], None] | None = None
        self.result = self.outputs = self.tokens.x

    def send_tokens(self) -> None:
        x, topk_idx = self.tokens.x, self.tokens.topk_idx
        self.received = self.handle = None
        self.received, _, self.handle, _, self.hook = self.buffer.low_latency_dispatch(
            x, topk_idx, len(x), EXPERTS, round_scale=True, return_recv_hook=self.with_hooks
        )

    def run_experts(self) -> None:
        rows, scales = self.received
        scaled = rows.bfloat16().unflatten(2, (-1, 128)) * scales.bfloat16()[..., None]
        self.outputs = scaled.flatten(2)

    def send_rows(self) -> None:
        inputs = self.outputs, self.tokens.topk_idx, self.weights, self.handle
        self.result, _, self.hook = self.buffer.low_latency_combine(
            *inputs, return_recv_hook=self.with_hooks
        )

    def receive(self) -> Tensor:
        hook, self.hook = self.hook, None
        if hook is not None:
            hook()
        return self.result

    def dispatch(self) -> Tensor:
        self.send_tokens()
        return self.receive()

    def combine(self) -> Tensor:
        self.send_rows()
        return self.receive()

    def returns(self, _: Tensor) -> bool:
        self.run_experts()
        return self.tokens.are_sums(self.combine())


def low_latency_calls(count: int, with_hooks: bool) -> Iterator[Case]:
    layer = LowLatencyLayer(count, with_hooks)
    name = f"{count} tokens{', with its hook' if with_hooks else ''}"
    yield Case(f"deep_ep low_latency_dispatch, {name}", layer.dispatch, layer.returns)
    yield Case(f"deep_ep low_latency_combine, {name}", layer.combine, layer.tokens.are_sums)


def all_reduce(kib: int) -> Case:
    """Its input is zero after the first call, so that repeated sums stay exact."""
    values = torch.arange(kib * 512, device="cuda").remainder(7).bfloat16()
    x = torch.zeros_like(values)

    def call() -> Tensor:
        dist.all_reduce(x)
        return x

    def sums(_: Tensor) -> bool:
        x.copy_(values)
        right = torch.equal(call(), values * dist.get_world_size())
        x.zero_()
        return right

    return Case(f"all_reduce, {kib} KiB of BF16", call, sums)


def all_cases() -> Iterator[Case]:
    for layout in ("by_rank", "by_expert"):
        for count in (1, 4, 8, 32, 128):
            yield from round_trips(count, layout)
        yield from long_calls(layout)
    for count, with_hooks in itertools.product((1, 128), (False, True)):
        yield from low_latency_calls(count, with_hooks)
    yield from map(all_reduce, (14, 28, 56, 112, 224, 1024))


def prepare(case: Case) -> Callable[[], Tensor]:
    def repeat() -> Tensor:
        for _ in range(case.calls - 1):
            case.call()
        return case.call()

    case.call()
    if not case.in_graph:
        return repeat
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        result = repeat()

    def replay() -> Tensor:
        graph.replay()
        return result

    return replay


def microseconds(case: Case, run: Callable[[], Tensor]) -> float:
    """The first run lines the ranks up, and hides the launch of the second."""
    start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
    run()
    start.record()
    result = run()
    end.record()
    end.synchronize()
    slowest = torch.tensor(start.elapsed_time(end) * 1000 / case.calls)
    dist.all_reduce(slowest, dist.ReduceOp.MAX)
    if not case.is_right(result):
        raise SystemExit(f"{case.name}: the result is wrong")
    return float(slowest)


def measure(case: Case, rounds: int) -> list[float]:
    run = prepare(case)
    microseconds(case, run)
    time.sleep(0.2)  # Peers map new memory in the background.
    return [microseconds(case, run) for _ in range(rounds)]


def captured(*steps: Callable[[], object]) -> torch.cuda.CUDAGraph:
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        for step in steps:
            step()
    return graph


def with_late_rank(with_hooks: bool, rounds: int) -> Iterator[tuple[str, list[float]]]:
    """How long the other ranks' streams take for a call, without its hook, if rank 0 is late."""
    layer = LowLatencyLayer(128, with_hooks)
    layer.returns(layer.dispatch())
    graphs = [
        captured(layer.send_tokens),
        captured(layer.receive, layer.run_experts),
        captured(layer.send_rows),
    ]
    if with_hooks:
        graphs.append(captured(layer.receive))
    millisecond = torch.cuda.get_device_properties().clock_rate  # In cycles.
    is_late, barrier = dist.get_rank() == 0, torch.zeros(1, device="cuda")
    for name, timed in (("dispatch", graphs[0]), ("combine", graphs[2])):
        times = []
        for _ in range(rounds):
            start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
            for graph in graphs:
                if graph is timed:
                    dist.all_reduce(barrier)
                    torch.cuda._sleep(millisecond * (1 + is_late))  # One hides the launch.
                    start.record()
                graph.replay()
                if graph is timed:
                    end.record()
            if not layer.tokens.are_sums(layer.result):
                raise SystemExit(f"{name} with a late rank: the result is wrong")
            slowest = torch.tensor(0.0 if is_late else start.elapsed_time(end) * 1000)
            dist.all_reduce(slowest, dist.ReduceOp.MAX)
            times.append(float(slowest))
        yield f"deep_ep {name}{' before its hook' if with_hooks else ''}, one rank 1 ms late", times


def report(name: str, times: list[float]) -> None:
    if dist.get_rank() == 0:
        spread = f"{min(times):.1f} to {max(times):.1f}"
        print(f"{name:60}{statistics.median(times):9.1f} ({spread})", flush=True)


@torch.no_grad()
def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--rounds", type=int, default=9, help="default: 9")
    rounds = parser.parse_args().rounds
    torch.cuda.set_device(int(os.environ["LOCAL_RANK"]) % torch.cuda.device_count())
    dist.init_process_group("stretto")
    torch.manual_seed(dist.get_rank())
    for case in all_cases():
        report(case.name, measure(case, rounds))
    for with_hooks in (False, True) if dist.get_world_size() > 1 else ():
        for name, times in with_late_rank(with_hooks, rounds):
            report(name, times)
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
