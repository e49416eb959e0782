from pathlib import Path
from types import SimpleNamespace

import torch
import torch.distributed as dist

import stretto  # noqa: F401  # It registers the backend.

dist.init_process_group("stretto")
x = torch.rand(5, 16)
names = {
    "x": x,
    "topk_idx": torch.tensor([[0, 3]] * 5),
    "topk_weights": torch.full((5, 2), 0.5),
    "num_experts": 4,
    "group": dist.group.WORLD,
    "experts": SimpleNamespace(inner=lambda rows, _: rows * 2, outer=lambda rows, _: rows + 1),
}
exec(Path("1.python").read_text(), names)
torch.testing.assert_close(names["y"], x * 2 + 1)

# This needs a GPU.
compile(Path("2.python").read_text(), "2.python", "exec")
dist.destroy_process_group()
