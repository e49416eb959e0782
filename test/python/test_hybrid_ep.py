"""stretto.deep_ep.HybridEPBuffer, called as Megatron-LM and torchtitan call HybridEP."""

import pytest
import torch

from experts import LOCAL_EXPERTS, assert_equal, assert_near, groups_of, make_batches, rows_at
from stretto.deep_ep import HybridEPBuffer
from stretto.deep_ep.hybrid_ep_buffer import indices_to_map


def make_buffer(world, local_experts=LOCAL_EXPERTS):
    return HybridEPBuffer(world.gloo, 24, 4, local_experts, num_sms_dispatch_api=8)


@pytest.mark.ranks(4)
@pytest.mark.parametrize("form", ["map", "int16", "weights"])
@pytest.mark.parametrize("capacity", [None, 96])
def test_rows_arrive_by_expert_and_return(world, form, capacity):
    buffer, batches = make_buffer(world), make_batches(world, dtype=torch.bfloat16)
    mine, experts = batches[world.rank], world.size * LOCAL_EXPERTS
    routing_map, probs = indices_to_map(mine.topk_idx, mine.weights, len(mine.x), experts)
    for token, chosen in enumerate(mine.topk_idx.tolist()):
        assert routing_map[token].nonzero().flatten().tolist() == sorted({*chosen} - {-1})
    routing = {
        "map": {"routing_map": routing_map, "probs": probs},
        "int16": {"topk_idx": mine.topk_idx.short(), "probs": probs, "num_of_experts": experts},
        "weights": {"topk_idx": mine.topk_idx, "topk_weights": mine.weights},
    }[form]
    rows, weights, scales, counts, handle = buffer.dispatch_with_permute(
        hidden=mine.x,
        scaling_factor=mine.x[:, :2].float(),
        pad_multiple=4,
        num_permuted_tokens=capacity,
        non_blocking=capacity is not None,
        **routing,
    )
    groups = groups_of(batches, world.rank)
    assert counts.tolist() == [len(group) + -len(group) % 4 for group in groups]
    assert counts.dtype == torch.int64 and counts.is_cuda == (rows.is_cuda and bool(capacity))
    assert len(rows) == (capacity or counts.sum()) and handle[-1].tolist() == [0]
    again = buffer.dispatch_with_permute(
        hidden=-mine.x, handle=handle, num_permuted_tokens=torch.tensor(len(rows))
    )[0]
    first = 0
    for group, count in zip(groups, counts.tolist(), strict=True):
        filled, padding = slice(first, first + len(group)), slice(first + len(group), first + count)
        expected = rows_at([batch.x for batch in batches], group)
        assert_equal(rows[filled], expected)
        assert_equal(again[filled], -expected)
        assert_equal(scales[filled], expected[:, :2].float())
        assert weights[filled].tolist() == [batches[r].weights[t, k] for r, t, k in group]
        assert not rows[padding].any() and not weights[padding].any()
        first += count

    sums, returned = buffer.combine_with_unpermute(hidden=rows, probs=weights, handle=handle)
    assert_near(sums, mine.x * routing_map.sum(1, keepdim=True))
    assert_equal(returned, probs)
    assert buffer.configurer.buffer_config.max_num_of_tokens_per_rank == max(4, len(mine.x))


@pytest.mark.ranks(2)
def test_rows_past_the_capacity_are_dropped_and_flagged(world):
    buffer, x = make_buffer(world, 2), torch.ones(3, 24, device=world.device)
    routing_map = torch.tensor([[True, True, False, False]] * 3, device=world.device)
    rows, _, _, counts, handle = buffer.dispatch_with_permute(
        hidden=x, routing_map=routing_map, num_permuted_tokens=8, non_blocking=True
    )
    assert (counts.tolist(), handle[-1].tolist()) == [([6, 2], [1]), ([0, 0], [0])][world.rank]
    sums, _ = buffer.combine_with_unpermute(hidden=rows, handle=handle)
    assert sums[:, 0].tolist() == [[2, 2, 1], [1, 1, 1]][world.rank]


@pytest.mark.ranks(1)
def test_a_token_may_have_32_experts_of_a_wider_map(world):
    buffer, x = make_buffer(world, 70), torch.ones(1, 24, device=world.device)
    routing_map = torch.arange(70, device=world.device)[None] >= 38
    counts = buffer.dispatch_with_permute(hidden=x, routing_map=routing_map)[3]
    assert counts.tolist() == [0] * 38 + [1] * 32
    with pytest.raises(ValueError, match="more than 32 of its 70"):
        buffer.dispatch_with_permute(hidden=x, routing_map=~routing_map)
