from pathlib import Path

import torch
import torch.distributed as dist

exec(Path("1.python").read_text())

total = torch.ones(1)
dist.all_reduce(total)
assert dist.get_backend() == "stretto" and total.item() == 2
dist.destroy_process_group()
