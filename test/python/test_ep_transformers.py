"""A Mixtral block with random weights, split over the ranks, against the block as a whole."""

import copy

import pytest
import torch
import torch.distributed as dist
from torch.nn import functional

import stretto
from stretto import deep_ep, ep

HIDDEN, EXPERTS, TOP_K = 32, 8, 3
STEPS = [(7, 12, 5, 9), (6, 11, 0, 3), (0, 1, 0, 0)]


def make_block(device):
    from transformers import MixtralConfig
    from transformers.models.mixtral.modeling_mixtral import MixtralSparseMoeBlock

    torch.manual_seed(0)
    config = MixtralConfig(
        hidden_size=HIDDEN,
        intermediate_size=48,
        num_local_experts=EXPERTS,
        num_experts_per_tok=TOP_K,
        experts_implementation="eager",
    )
    block = MixtralSparseMoeBlock(config)
    for weight in block.parameters():
        torch.nn.init.normal_(weight, std=0.2)
    return block.to(device)


def run_expert(experts, local, rows):
    gate, up = functional.linear(rows, experts.gate_up_proj[local]).chunk(2, dim=-1)
    return functional.linear(experts.act_fn(gate) * up, experts.down_proj[local])


def through_ep(experts, x, topk_idx, weights):
    plan = ep.plan(topk_idx, EXPERTS)
    groups = ep.dispatch(x, plan).rows.split(plan.split_sizes())
    outputs = [run_expert(experts, local, rows) for local, rows in enumerate(groups)]
    with stretto.memory_pool(x.device):
        rows = torch.cat(outputs)
    return ep.combine(rows, plan, weights)


def overlapped():
    """The arguments with which a trainer overlaps DeepEP's calls."""
    event = deep_ep.EventOverlap(deep_ep.EventHandle())
    return {"previous_event": event, "async_finish": True, "allocate_on_comm_stream": True}


class Dispatch(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, weights, topk_idx, buffer):
        per_rank, per_node, per_expert, in_rank, event = buffer.get_dispatch_layout(
            topk_idx, EXPERTS, **overlapped()
        )
        rows, experts, weights, _, ctx.handle, event = buffer.dispatch(
            x,
            num_tokens_per_rank=per_rank,
            num_tokens_per_rdma_rank=per_node,
            is_token_in_rank=in_rank,
            num_tokens_per_expert=per_expert,
            topk_idx=topk_idx,
            topk_weights=weights,
            **{**overlapped(), "previous_event": event},
        )
        event.current_stream_wait()
        ctx.buffer = buffer
        return rows, weights, experts, ctx.handle

    @staticmethod
    def backward(ctx, rows_grad, weights_grad, *_):
        *grads, event = ctx.buffer.combine(rows_grad, ctx.handle, weights_grad, **overlapped())
        event.current_stream_wait()
        return *grads, None, None


class Combine(torch.autograd.Function):
    @staticmethod
    def forward(ctx, rows, buffer, handle):
        ctx.buffer, ctx.handle = buffer, handle
        out, _, event = buffer.combine(rows, handle, **overlapped())
        event.current_stream_wait()
        return out

    @staticmethod
    def backward(ctx, out_grad):
        rows_grad, *_, event = ctx.buffer.dispatch(out_grad, handle=ctx.handle, **overlapped())
        event.current_stream_wait()
        return rows_grad, None, None


def through_deep_ep(experts, x, topk_idx, weights):
    buffer = deep_ep.Buffer(dist.group.WORLD)
    rows, weights, chosen, handle = Dispatch.apply(x, weights, topk_idx, buffer)
    sums = torch.zeros_like(rows)
    for local in range(len(experts.down_proj)):
        row, slot = (chosen == local).nonzero(as_tuple=True)
        sums.index_add_(0, row, run_expert(experts, local, rows[row]) * weights[row, slot, None])
    return Combine.apply(sums, buffer, handle)


@pytest.mark.ranks(4)
@pytest.mark.parametrize("split_experts", [through_ep, through_deep_ep])
def test_split_block_matches_the_whole(world, split_experts):
    whole = make_block(world.device)
    split = copy.deepcopy(whole)
    for weight in split.experts.parameters():
        weight.data = weight.data.chunk(world.size)[world.rank].clone()

    for counts in STEPS:
        x, out_grad = torch.randn(2, sum(counts), HIDDEN).to(world.device)
        whole.zero_grad()
        expected = whole(x.requires_grad_()[None])[0]
        expected.backward(out_grad)

        def mine(tokens, counts=counts):
            return tokens.split(counts)[world.rank]

        split.zero_grad()
        own_x = mine(x).detach().requires_grad_()
        _, weights, topk_idx = split.gate(own_x)
        out = split_experts(split.experts, own_x, topk_idx, weights)
        out.backward(mine(out_grad))
        router_grad = split.gate.weight.grad.cpu()
        dist.all_reduce(router_grad, group=world.gloo)

        pairs = [(out, mine(expected)), (own_x.grad, mine(x.grad))]
        pairs.append((router_grad, whole.gate.weight.grad.cpu()))
        for part, full in zip(split.experts.parameters(), whole.experts.parameters(), strict=True):
            pairs.append((part.grad, full.grad.chunk(world.size)[world.rank]))
        for actual, wanted in pairs:
            torch.testing.assert_close(actual, wanted, rtol=1e-4, atol=1e-4)
