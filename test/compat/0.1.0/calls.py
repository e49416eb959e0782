"""Calls of the PyTorch guides that moe_layer.py does not make, on two ranks."""

import json

import torch
import torch.distributed as dist

import stretto
import stretto.deep_ep
from stretto import ep

dist.init_process_group("stretto")
rank, group = dist.get_rank(), dist.group.WORLD

total = stretto.empty(3, dtype=torch.float32, device="cpu").fill_(rank + 1)
dist.all_reduce(total, async_op=True).wait()
assert total.tolist() == [3, 3, 3]
message = torch.tensor([rank])
(dist.send if rank else dist.recv)(message, 1 - rank, tag=65535)
assert message == 1
assert "allreduce" in stretto.history(group, json=False)
assert json.loads(stretto.history(group, json=True))

x = torch.arange(5 * 128.0).view(5, 128) % 8
experts = torch.tensor([[0, 3]] * 5)
weights = torch.full((5, 2), 0.5)

plan = ep.plan(experts, 4, group, layout="by_expert", alignment=8, max_tokens=5)
assert plan.num_rows == 16 and plan.split_sizes() == [[16, 0], [0, 16]][rank]
assert plan.tokens_per_source.tolist() == [5, 5] and plan.rows_per_expert.sum() == 10
assert plan.expert_offsets[-1] == 16
with stretto.memory_pool():
    rows = ep.dispatch(x, plan).rows * 2
assert torch.equal(ep.combine(rows, plan, weights, bias=x), 3 * x)
assert ep.dispatch_fp8(x.bfloat16(), plan, scale_format="pow2").scales.shape == (16, 1)
plan.check()

assert ep.plan(experts, 4, group, capacity=8, drop_overflow=True).dropped_rows() == 2
try:
    ep.plan(experts, 4, group, capacity=8, zero_unused=False)
except ep.CapacityError:
    pass
else:
    raise AssertionError("an overflow did not raise")

stretto.deep_ep.install()
buffer = __import__("deep_ep").Buffer(group, 0, 0)
per_rank, _, per_expert, in_rank, _ = buffer.get_dispatch_layout(experts, 4)
rows, _, _, counts, handle, _ = buffer.dispatch(
    x.bfloat16(),
    num_tokens_per_rank=per_rank,
    is_token_in_rank=in_rank,
    num_tokens_per_expert=per_expert,
    topk_idx=experts,
    topk_weights=weights,
)
assert counts == [[10, 0], [0, 10]][rank]
assert torch.equal(buffer.combine(rows, handle)[0], 2 * x.bfloat16())

dist.destroy_process_group()
print("The calls were right")
