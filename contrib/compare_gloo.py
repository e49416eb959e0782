"""Times all_reduce and all_to_all_single on CPU tensors through Stretto and through gloo.

Run it with: torchrun --nproc-per-node 2 contrib/compare_gloo.py

The two backends take turns in the same processes, and every round's result is checked. A round's
time is that of the slowest rank, for one blocking call from Python.
"""

import argparse
import statistics
import time
from collections.abc import Callable

import torch
import torch.distributed as dist

import stretto  # noqa: F401 - It registers the backend.

Call = Callable[[dist.ProcessGroup], object]
# What to time, and what runs it once more on known values and says whether the result is right.
Case = tuple[Call, Callable[[dist.ProcessGroup], bool]]


def all_reduce(size: int) -> Case:
    ranks = dist.get_world_size()
    tensor = torch.zeros(size // 4)
    pattern = torch.arange(len(tensor)) % 251

    def call(group: dist.ProcessGroup) -> None:
        dist.all_reduce(tensor, group=group)

    def is_right(group: dist.ProcessGroup) -> bool:
        tensor.copy_(pattern + dist.get_rank())
        call(group)
        result = torch.equal(tensor.long(), pattern * ranks + sum(range(ranks)))
        tensor.zero_()  # Repeated sums of anything else would overflow.
        return result

    return call, is_right


def all_to_all_single(size: int) -> Case:
    rank, ranks = dist.get_rank(), dist.get_world_size()
    pattern = (torch.arange(size // 4 * ranks) % 251).view(ranks, -1)
    sent = (pattern + rank).float()
    received = torch.zeros_like(sent)

    def call(group: dist.ProcessGroup) -> None:
        dist.all_to_all_single(received, sent, group=group)

    def is_right(group: dist.ProcessGroup) -> bool:
        received.zero_()
        call(group)
        return torch.equal(received.long(), pattern[rank] + torch.arange(ranks)[:, None])

    return call, is_right


def microseconds(call: Call, group: dist.ProcessGroup, repeats: int) -> float:
    dist.barrier()
    start = time.perf_counter()
    for _ in range(repeats):
        call(group)
    slowest = torch.tensor((time.perf_counter() - start) * 1e6 / repeats)
    dist.all_reduce(slowest, dist.ReduceOp.MAX)
    return slowest.item()


def compare(case: Case, groups: list[dist.ProcessGroup], rounds: int, round_ms: float) -> str:
    call, is_right = case
    for group in groups:
        call(group)
    repeats = [max(2, int(round_ms * 1e3 / microseconds(call, group, 3))) for group in groups]
    times: list[list[float]] = [[], []]
    for turn in range(rounds):
        for side in (turn % 2, 1 - turn % 2):
            times[side].append(microseconds(call, groups[side], repeats[side]))
            if not is_right(groups[side]):
                raise SystemExit(f"{dist.get_backend(groups[side])} gave a wrong result")
    ratios = [theirs / ours for ours, theirs in zip(*times, strict=True)]
    ours, theirs, ratio = (statistics.median(values) for values in (*times, ratios))
    return f"{ours:.1f} | {theirs:.0f} | {ratio:.1f} | {min(ratios):.1f} to {max(ratios):.1f}"


def positive(text: str) -> int:
    if (number := int(text)) < 1:
        raise ValueError(text)
    return number


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument(
        "--sizes",
        type=positive,
        nargs="+",
        default=[8, 1 << 10, 1 << 20, 16 << 20],
        help="bytes of float32 in the vector, or for each peer",
    )
    parser.add_argument("--rounds", type=positive, default=9)
    parser.add_argument("--round-ms", type=positive, default=40, help="the length of a round")
    options = parser.parse_args()
    if any(size % 4 for size in options.sizes):
        parser.error("sizes must be multiples of 4")

    dist.init_process_group("stretto")
    groups = [dist.new_group(backend=backend) for backend in ("stretto", "gloo")]

    def say(line: str) -> None:
        if dist.get_rank() == 0:
            print(line, flush=True)

    say(f"torch {torch.__version__}, {dist.get_world_size()} ranks, {options.rounds} rounds\n")
    say("| Call | Bytes | Stretto, us | gloo, us | Times as fast | Range of the rounds |")
    say("|---|--:|--:|--:|--:|--:|")
    for make_case in (all_reduce, all_to_all_single):
        for size in options.sizes:
            figures = compare(make_case(size), groups, options.rounds, options.round_ms)
            say(f"| `{make_case.__name__}` | {size} | {figures} |")
    dist.barrier()  # gloo fails a rank whose peer leaves during its last call.
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
