"""Rank 1 gives up its buffer, and then does what a restarted process would."""

from pathlib import Path

import torch
import torch.distributed as dist

from stretto import deep_ep  # noqa: F401 - The blocks use it.

dist.init_process_group("gloo")
group, rank = dist.group.WORLD, dist.get_rank()
store = group.get_group_store()
sums, back = [], []
route_tokens_to = back.append


def run_step(buffer):
    x, experts = torch.ones(1, 8, dtype=torch.bfloat16), torch.tensor([[0, 1]])
    rows, _, handle, *_ = buffer.low_latency_dispatch(x, experts, 1, 2, use_fp8=False)
    sums.append(buffer.low_latency_combine(rows, experts, torch.ones(1, 2), handle)[0][0, 0].item())


def is_serving():
    return 2 not in sums


warm_up_and_capture = run_step
exec(Path("1.python").read_text())
dist.barrier()
if rank == 0:
    buffer.low_latency_update_mask_buffer(1, True)  # noqa: F821
    serve(buffer)  # noqa: F821
    assert back == [1]
else:
    buffer.destroy()  # noqa: F821
    exec(Path("2.python").read_text())
assert (sums[0], sums[-1]) == (1, 2)
dist.barrier()
