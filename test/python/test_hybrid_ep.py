"""stretto.deep_ep.HybridEPBuffer, called as Megatron-LM and torchtitan call HybridEP."""

import itertools

import pytest
import torch

from experts import (
    LOCAL_EXPERTS,
    assert_equal,
    assert_near,
    by_rank,
    groups_of,
    make_batches,
    rows_at,
)
from stretto.deep_ep import HybridEPBuffer
from stretto.deep_ep.hybrid_ep_buffer import indices_to_map
from stretto.deep_ep.routing_maps import ranks_of_map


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


@pytest.mark.ranks(2)
def test_a_rank_without_rows_may_leave_out_probs(world):
    """torchtitan's backward pass gives None for a gradient of no elements."""
    buffer, x = make_buffer(world, 2), torch.ones(3, 24, device=world.device)
    probs = torch.tensor([[0.25, 0.5 + world.rank, 0, 0]] * 3, device=world.device)
    rows, weights, _, _, handle = buffer.dispatch_with_permute(
        hidden=x, routing_map=probs != 0, probs=probs
    )
    assert len(rows) == [12, 0][world.rank]
    sums, returned = buffer.combine_with_unpermute(
        hidden=rows, probs=weights if len(rows) else None, handle=handle
    )
    assert_equal(sums, 2 * x)
    assert_equal(returned, probs)


@pytest.mark.ranks(2)
@pytest.mark.parametrize("form", ["map", "non_blocking", "rewritten", "indices"])
def test_a_token_may_have_any_number_of_experts(world, form):
    """Of two tokens, the first has 3 experts. The second has all 70 on rank 0, and 32 on rank 1."""
    buffer, numbers = make_buffer(world, 35), torch.arange(70, device=world.device)
    maps = [torch.stack([numbers % 30 == 4, numbers >= first]) for first in (0, 38)]
    rows_of_ranks = torch.arange(4.0, device=world.device).view(2, 2, 1).expand(2, 2, 24) + 1
    x, routing_map = rows_of_ranks[world.rank], maps[world.rank]
    probs = routing_map * (numbers + x[:, :1] / 8)
    expected = [
        (expert, 2 * source + token + 1)
        for expert in range(35 * world.rank, 35 * world.rank + 35)
        for source, token in itertools.product(range(2), repeat=2)
        if maps[source][token, expert]
    ]
    routing = {"routing_map": routing_map, "probs": probs}
    if form == "indices":
        routing = {"topk_idx": numbers.where(routing_map, -1), "topk_weights": probs}
    elif form != "map":
        routing |= {"non_blocking": True, "num_permuted_tokens": len(expected)}
    if form == "rewritten":
        with torch.inference_mode():
            narrow, _ = indices_to_map(numbers[:2, None], None, 2, 70)
            routing["routing_map"] = narrow.copy_(routing_map)

    rows, weights, scales, counts, handle = buffer.dispatch_with_permute(
        hidden=x, scaling_factor=-x[:, :1], **routing
    )
    assert rows[:, 0].tolist() == (-scales[:, 0]).tolist() == [value for _, value in expected]
    assert weights.tolist() == [expert + value / 8 for expert, value in expected]
    assert counts.tolist() == sum(maps).sum(0).view(2, 35)[world.rank].tolist()
    assert_equal(buffer.dispatch_with_permute(hidden=-x, handle=handle)[0], -rows)
    sums, returned = buffer.combine_with_unpermute(hidden=rows, probs=weights, handle=handle)
    assert_equal(sums, x * routing_map.sum(1, keepdim=True))
    assert_equal(returned, probs)


def check_rows_by_rank(world, capacity, nodes):
    buffer, batches = make_buffer(world), make_batches(world, dtype=torch.bfloat16)
    mine, experts = batches[world.rank], world.size * LOCAL_EXPERTS
    maps, probs = zip(
        *(indices_to_map(each.topk_idx, each.weights, len(each.x), experts) for each in batches),
        strict=True,
    )
    rows, arrived, scales, handle = buffer.dispatch(
        mine.x, mine.x[:, :2].float(), mine.topk_idx, mine.weights, num_dispatched_tokens=capacity
    )
    places = by_rank(batches, world.rank)[0]
    count, expected = len(places), rows_at([batch.x for batch in batches], places)
    assert handle[3].tolist() == [count] and len(rows) == (capacity or count)
    assert_equal(rows[:count], expected)
    assert_equal(scales[:count], expected[:, :2].float())
    node = world.rank * nodes // world.size
    assert_equal(arrived[:count], rows_at(probs, places).chunk(nodes, 1)[node])
    assert_equal(handle[4][:count], rows_at(maps, places).chunk(world.size, 1)[world.rank])
    assert not handle[4][count:].any()
    again, doubled, _, _ = buffer.dispatch(-mine.x, probs=2 * probs[world.rank], handle=handle)
    assert_equal(again[:count], -expected)
    assert_equal(doubled, 2 * arrived)

    is_here = torch.arange(experts, device=world.device) // LOCAL_EXPERTS == world.rank
    own_probs = arrived * is_here.chunk(nodes)[node]
    sums, returned = buffer.combine(rows * handle[4].sum(1, keepdim=True), own_probs, handle)
    assert_near(sums, mine.x * maps[world.rank].sum(1, keepdim=True))
    assert_equal(returned, probs[world.rank])


@pytest.mark.ranks(4)
@pytest.mark.parametrize("capacity", [None, 40])
def test_rows_arrive_by_rank_and_return(world, capacity):
    check_rows_by_rank(world, capacity, nodes=1)


@pytest.mark.ranks(4, nodes="0011", devices=["cpu"])
def test_a_row_brings_the_probabilities_of_its_nodes_experts(world):
    check_rows_by_rank(world, None, nodes=2)


def test_a_token_may_go_to_32_ranks_of_a_larger_group():
    in_rank = torch.arange(70)[None] >= 38
    assert ranks_of_map("in_rank", in_rank, may_wait=True).tolist() == [list(range(38, 70))]
    with pytest.raises(ValueError, match="in_rank sends a token to more than 32 ranks"):
        ranks_of_map("in_rank", ~in_rank, may_wait=True)
