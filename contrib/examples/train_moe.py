"""Trains a small byte-level language model with mixture-of-experts layers.

    torchrun --nproc-per-node 4 train_moe.py [--device cuda] [--steps 200] [--text FILE]

Each rank holds a share of the experts, and DDP keeps everything else equal. The batch is divided
among the ranks, so any number of them trains the same model.
"""

import argparse
import sys
import time
from pathlib import Path

import torch
import torch.distributed as dist
from moe_layer import MoeLayer, start
from torch import Tensor, nn
from torch.nn import functional
from torch.nn.parallel import DistributedDataParallel

HIDDEN, HEADS, LAYERS, CONTEXT = 64, 4, 2, 32
# Both divide among 1, 2, 3, 4, 6, 8, 12 or 24 ranks.
EXPERTS, BATCH = 24, 24


class Block(nn.Module):
    def __init__(self, expert_type: torch.dtype) -> None:
        super().__init__()
        self.attention_norm, self.moe_norm = nn.RMSNorm(HIDDEN), nn.RMSNorm(HIDDEN)
        self.into_heads = nn.Linear(HIDDEN, 3 * HIDDEN)
        self.from_heads = nn.Linear(HIDDEN, HIDDEN)
        self.moe = MoeLayer(HIDDEN, HIDDEN, EXPERTS, top_k=2).to(expert_type)
        self.expert_type = expert_type

    def forward(self, x: Tensor) -> Tensor:
        heads = self.into_heads(self.attention_norm(x)).unflatten(2, (3, HEADS, -1))
        query, key, value = heads.permute(2, 0, 3, 1, 4)
        attended = functional.scaled_dot_product_attention(query, key, value, is_causal=True)
        mixed: Tensor = x + self.from_heads(attended.transpose(1, 2).flatten(2))
        update: Tensor = self.moe(self.moe_norm(mixed).to(self.expert_type))
        return mixed + update


class LanguageModel(nn.Module):
    def __init__(self, expert_type: torch.dtype) -> None:
        super().__init__()
        self.bytes = nn.Embedding(256, HIDDEN)
        self.positions = nn.Parameter(torch.zeros(CONTEXT, HIDDEN))
        blocks = (Block(expert_type) for _ in range(LAYERS))
        self.rest = nn.Sequential(*blocks, nn.RMSNorm(HIDDEN), nn.Linear(HIDDEN, 256))

    def forward(self, text: Tensor) -> Tensor:
        logits: Tensor = self.rest(self.bytes(text) + self.positions)
        return logits


def share_all_but_experts(model: nn.Module) -> DistributedDataParallel:
    experts = {name: weight for name, weight in model.named_parameters() if ".experts." in name}
    DistributedDataParallel._set_params_and_buffers_to_ignore_for_model(model, list(experts))
    # An expert's gradient is a sum over all ranks' tokens, where DDP gives the others a mean.
    for weight in experts.values():
        weight.register_hook(lambda gradient: gradient / dist.get_world_size())
    return DistributedDataParallel(model)


def train(text: Tensor, steps: int) -> None:
    rank, size = dist.get_rank(), dist.get_world_size()
    expert_type = torch.bfloat16 if text.is_cuda else torch.float32
    model = share_all_but_experts(LanguageModel(expert_type).to(text.device))
    optimizer = torch.optim.AdamW(model.parameters(), lr=3e-3)
    windows = text.unfold(0, CONTEXT + 1, 1)
    begun = time.monotonic()
    for step in range(1, steps + 1):
        batch = windows[torch.randint(len(windows), (BATCH,)).chunk(size)[rank]].long()
        loss = functional.cross_entropy(model(batch[:, :-1]).mT, batch[:, 1:])
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        if step % 10 == 0 or step in (1, steps):
            mean = loss.detach()
            dist.all_reduce(mean, dist.ReduceOp.AVG)
            rate = step * BATCH * CONTEXT / (time.monotonic() - begun)
            if rank == 0:
                end = "\r" if sys.stdout.isatty() and step < steps else "\n"
                line = f"step {step:4}/{steps}  loss {mean:.4f}  {rate:8.0f} tokens/s"
                print(line, end=end, flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    parser.add_argument("--steps", type=int, default=200)
    parser.add_argument("--text", type=Path, default=Path(__file__), help="default: this program")
    arguments = parser.parse_args()
    try:
        text = bytearray(arguments.text.read_bytes())
    except OSError as error:
        parser.error(str(error))
    if len(text) <= CONTEXT:
        parser.error(f"{arguments.text} has {len(text)} bytes, but needs more than {CONTEXT}")

    device = start(arguments.device)
    if EXPERTS % dist.get_world_size() != 0:
        parser.error(f"{EXPERTS} experts do not divide among {dist.get_world_size()} ranks")
    train(torch.frombuffer(text, dtype=torch.uint8).to(device), arguments.steps)
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
