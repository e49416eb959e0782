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

# These need transformers 5.27, which test/frameworks runs, and a GPU.
for block in ("2.python", "3.python"):
    compile(Path(block).read_text(), block, "exec")
dist.destroy_process_group()
