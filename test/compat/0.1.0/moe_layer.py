"""A mixture-of-experts layer whose experts are spread over the ranks.

    torchrun --nproc-per-node 4 moe_layer.py [--device cuda]

Run as a program, it compares the layer with one that holds every expert.
"""

import argparse
import os

import torch
import torch.distributed as dist
from torch import Tensor, nn
from torch.nn import functional

import stretto
from stretto import ep

# A grouped product's backward pass wants each group to be a multiple of 16 bytes long.
ALIGNMENT = 8


class Experts(nn.Module):
    """This rank's gated feed-forward networks. Each has the same start on any number of ranks."""

    def __init__(self, numbers: range, hidden: int, inner: int, seed: int) -> None:
        super().__init__()
        self.up = nn.Parameter(torch.empty(len(numbers), 2 * inner, hidden))
        self.down = nn.Parameter(torch.empty(len(numbers), hidden, inner))
        for up, down, number in zip(self.up.data, self.down.data, numbers, strict=True):
            generator = torch.Generator(up.device).manual_seed(seed + number)
            up.normal_(0, hidden**-0.5, generator=generator)
            down.normal_(0, inner**-0.5, generator=generator)

    def inner(self, rows: Tensor, ends: Tensor) -> Tensor:
        gate, value = functional.grouped_mm(rows, self.up.mT, offs=ends).chunk(2, dim=1)
        return functional.silu(gate) * value

    def outer(self, inner: Tensor, ends: Tensor) -> Tensor:
        return functional.grouped_mm(inner, self.down.mT, offs=ends)


class MoeLayer(nn.Module):
    def __init__(self, hidden: int, inner: int, num_experts: int, top_k: int) -> None:
        super().__init__()
        self.num_experts, self.top_k = num_experts, top_k
        self.router = nn.Linear(hidden, num_experts, bias=False)
        self.seed = int(torch.randint(2**31, ()))
        share = num_experts // dist.get_world_size()
        first = dist.get_rank() * share
        self.experts = Experts(range(first, first + share), hidden, inner, self.seed)

    def route(self, tokens: Tensor) -> tuple[Tensor, Tensor]:
        scores, topk_idx = self.router(tokens).float().topk(self.top_k)
        return scores.softmax(dim=1), topk_idx

    def forward(self, x: Tensor) -> Tensor:
        tokens = x.flatten(0, -2)
        weights, topk_idx = self.route(tokens)
        plan = ep.plan(topk_idx, self.num_experts, alignment=ALIGNMENT)
        ends = plan.expert_offsets[1:].int()
        inner = self.experts.inner(ep.dispatch(tokens, plan).rows, ends)
        with stretto.memory_pool(x.device):  # Combine then reads these rows where they are.
            rows = self.experts.outer(inner, ends)
        return ep.combine(rows, plan, weights).view_as(x)


def start(device_type: str) -> torch.device:
    """Joins the job that torchrun started, and returns this rank's device."""
    device = torch.device("cpu")
    if device_type == "cuda":
        if not torch.cuda.is_available():
            raise SystemExit("--device cuda needs a GPU that torch can use")
        device = torch.device("cuda", int(os.environ["LOCAL_RANK"]) % torch.cuda.device_count())
        torch.cuda.set_device(device)
    dist.init_process_group("stretto")
    torch.manual_seed(0)
    return device


def unsplit_output(layer: MoeLayer, tokens: Tensor) -> Tensor:
    _, hidden, inner = layer.experts.down.shape
    everyone = Experts(range(layer.num_experts), hidden, inner, layer.seed).to(tokens).float()
    weights, topk_idx = layer.route(tokens)
    gate, value = torch.einsum("th,eih->tei", tokens.float(), everyone.up).chunk(2, dim=2)
    outputs = torch.einsum("tei,ehi->teh", functional.silu(gate) * value, everyone.down)
    return (outputs.take_along_dim(topk_idx[:, :, None], dim=1) * weights[:, :, None]).sum(dim=1)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    device = start(parser.parse_args().device)
    dtype = torch.bfloat16 if device.type == "cuda" else torch.float32
    rank, size = dist.get_rank(), dist.get_world_size()

    layer = MoeLayer(hidden=64, inner=128, num_experts=4 * size, top_k=2).to(device, dtype)
    torch.manual_seed(1 + rank)
    tokens = torch.randn(32 + 8 * rank, 64).to(device, dtype)
    with torch.no_grad():
        expected = unsplit_output(layer, tokens)
        error = ((layer(tokens) - expected).norm() / expected.norm()).cpu()
    dist.all_reduce(error, dist.ReduceOp.MAX)
    dist.destroy_process_group()
    if rank == 0:
        print(f"{layer.num_experts} experts on {size} ranks: relative error {error:.1e}")
    if not error < 16 * torch.finfo(dtype).eps:
        raise SystemExit("that is more than rounding explains")


if __name__ == "__main__":
    main()
