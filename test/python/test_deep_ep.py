"""stretto.deep_ep, called as Megatron-LM, vLLM and SGLang call DeepEP."""

import importlib.util
import itertools
import sys
import time
import types
import weakref
from unittest import mock

import pytest
import torch
import torch.distributed as dist

from experts import (
    LOCAL_EXPERTS,
    TOP_K,
    assert_equal,
    assert_fp8_close,
    assert_near,
    by_rank,
    gain_of,
    groups_of,
    is_peer_visible,
    make_batches,
    rows_at,
    scaled_sum,
)
from stretto import deep_ep, empty

MOST_TOKENS = 16
CPU_LIMIT = "num_cpu_timeout_secs"


def round_up(count, multiple):
    return count + -count % multiple


def layout_of(buffer, topk_idx):
    *counts, _ = buffer.get_dispatch_layout(topk_idx, buffer.group_size * LOCAL_EXPERTS)
    names = "num_tokens_per_rank num_tokens_per_rdma_rank num_tokens_per_expert is_token_in_rank"
    return dict(zip(names.split(), counts, strict=True))


def late(tensor):
    """A copy that a GPU finishes only after a while, to catch a stream that does not wait."""
    copy = torch.zeros_like(tensor)
    if tensor.is_cuda:
        torch.cuda._sleep(5_000_000)
    return copy.copy_(tensor)


def test_install_is_explicit_and_never_replaces_an_imported_deep_ep():
    with mock.patch.dict(sys.modules):
        assert "deep_ep" not in sys.modules
        deep_ep.install()
        deep_ep.install()
        from deep_ep import Buffer, Config
        from deep_ep.utils import EventHandle, EventOverlap

        assert (Buffer, Config) == (deep_ep.Buffer, deep_ep.Config)
        assert (EventHandle, EventOverlap) == (deep_ep.EventHandle, deep_ep.EventOverlap)
        assert importlib.util.find_spec("deep_ep") is not None
        for module, name in [
            ("deep_ep.utils.event", "EventOverlap"),
            ("deep_ep.buffer", "Buffer"),
            ("deep_ep.buffers.legacy", "Buffer"),
            ("deep_ep.buffers.elastic", "EPHandle"),
            ("deep_ep.hybrid_ep_buffer", "HybridEPBuffer"),
        ]:
            assert getattr(importlib.import_module(module), name) is getattr(deep_ep, name)
        assert hasattr(importlib.import_module("hybrid_ep_cpp").HybridEpConfigInstance(), "topk")

        sys.modules["deep_ep"] = types.ModuleType("deep_ep")
        with pytest.raises(ImportError, match="imported already"):
            deep_ep.install()


def check_layout(world, node_of_rank):
    topk_idx = make_batches(world)[world.rank].topk_idx
    layout = layout_of(deep_ep.Buffer(world.gloo), topk_idx)
    ranks = [
        {expert // LOCAL_EXPERTS for expert in row if expert >= 0} for row in topk_idx.tolist()
    ]
    in_rank = [[rank in each for rank in range(world.size)] for each in ranks]
    assert layout["is_token_in_rank"].tolist() == in_rank
    assert_equal(layout["num_tokens_per_rank"], layout["is_token_in_rank"].sum(0).int())
    per_expert = topk_idx[topk_idx >= 0].bincount(minlength=world.size * LOCAL_EXPERTS)
    assert_equal(layout["num_tokens_per_expert"], per_expert.int())
    if node_of_rank is None:
        assert layout["num_tokens_per_rdma_rank"] is None
    else:
        nodes = [node for each in ranks for node in {node_of_rank[rank] for rank in each}]
        assert layout["num_tokens_per_rdma_rank"].tolist() == [nodes.count(0), nodes.count(1)]


@pytest.mark.ranks(4)
def test_layout_on_one_node(world):
    check_layout(world, None)


@pytest.mark.ranks(4, nodes="0011", devices=["cpu"])
def test_layout_on_two_nodes(world):
    check_layout(world, [0, 0, 1, 1])


@pytest.mark.ranks(4)
@pytest.mark.parametrize("overlap", ["none", "previous_event", "async_finish"])
@pytest.mark.parametrize("worst", [0, 70])
def test_normal_mode(world, overlap, worst):
    config = deep_ep.Config(num_sms=8, num_max_nvl_chunked_send_tokens=6)
    hint = config.get_nvl_buffer_size_hint(48, 4) + config.get_rdma_buffer_size_hint(48, 4)
    buffer = deep_ep.Buffer(world.gloo, hint, hint, num_qps_per_rank=1, explicitly_destroy=True)
    batches = make_batches(world, dtype=torch.bfloat16)
    mine = batches[world.rank]
    places, experts, weights = by_rank(batches, world.rank)
    arrived = rows_at([batch.x for batch in batches], places)

    def call(method, x, **arguments):
        *results, event = method(
            x,
            config=config,
            previous_event=buffer.capture() if overlap == "previous_event" else None,
            async_finish=overlap == "async_finish",
            **arguments,
        )
        assert (event.event is not None) == (overlap == "async_finish")
        with event:
            return results

    layout = layout_of(buffer, mine.topk_idx)
    routing = {"topk_idx": mine.topk_idx, "topk_weights": mine.weights, "num_worst_tokens": worst}
    rows, got_experts, got_weights, counts, handle = call(
        buffer.dispatch, late(mine.x), expert_alignment=4, **layout, **routing
    )
    assert len(rows) == (worst or len(places)) and is_peer_visible(rows)
    assert_equal(rows[: len(places)], arrived)
    assert_equal(got_experts[: len(places)], experts)
    assert_equal(got_weights[: len(places)], weights)
    assert (got_experts[len(places) :] == -1).all()
    groups = groups_of(batches, world.rank)
    assert counts == ([] if worst else [round_up(len(group), 4) for group in groups])

    gains = (got_weights * gain_of(world.rank * LOCAL_EXPERTS + got_experts)).sum(1, keepdim=True)
    out, returned = call(
        buffer.combine,
        late((rows * gains).bfloat16()),
        handle=handle,
        topk_weights=got_weights,
        bias=(mine.x, -2 * mine.x),
    )
    assert_near(out, scaled_sum(mine) - mine.x)
    assert_equal(returned, mine.weights * (mine.topk_idx >= 0))

    fp8 = mine.x.to(torch.float8_e4m3fn), mine.x[:, :2].float().T.contiguous().T
    for arguments in ({"handle": handle}, layout):
        (rows, scales), got_experts, got_weights, *_ = call(buffer.dispatch, fp8, **arguments)
        assert_equal(rows[: len(places)].float(), arrived.to(torch.float8_e4m3fn).float())
        assert_equal(scales[: len(places)], arrived[:, :2].float())
        assert got_experts is None and got_weights is None
    buffer.destroy()
    with pytest.raises(RuntimeError, match="destroyed"):
        buffer.combine(rows, handle)


@pytest.mark.ranks(4)
def test_normal_combine_sums_the_weights_of_all_ranks(world):
    buffer = deep_ep.Buffer(world.gloo, use_fabric=True)
    batch = make_batches(world)[world.rank]
    layout = layout_of(buffer, batch.topk_idx)
    rows, experts, _, _, handle, _ = buffer.dispatch(batch.x, topk_idx=batch.topk_idx, **layout)
    marks = torch.full(experts.shape, 10.0**world.rank, device=world.device)
    _, summed, _ = buffer.combine(rows, handle, marks, config=deep_ep.Config(num_sms=2))
    from_ranks = layout["is_token_in_rank"] * 10.0 ** torch.arange(4, device=world.device)
    assert_equal(summed, from_ranks.sum(1, keepdim=True).expand(-1, TOP_K))


@pytest.mark.ranks(4)
def test_a_callers_own_layout_routes_the_rows(world):
    buffer = deep_ep.Buffer(world.gloo)
    batches = make_batches(world)
    mine = batches[world.rank]
    layouts = [layout_of(buffer, batch.topk_idx) for batch in batches]
    layout = layouts[world.rank]
    own = {name: value if value is None else value.clone() for name, value in layout.items()}
    places, experts, _ = by_rank(batches, world.rank)
    for routing in ({}, {"topk_idx": mine.topk_idx}):
        rows, got_experts, _, counts, handle, _ = buffer.dispatch(mine.x, **own, **routing)
        assert_equal(rows, rows_at([batch.x for batch in batches], places))
        assert counts == [len(group) for group in groups_of(batches, world.rank)]
        from_lower = [sum(source <= rank for source, _ in places) for rank in range(world.size)]
        assert handle[0][:, world.rank].tolist() == handle[-4].tolist() == from_lower
    assert_equal(got_experts, experts)

    layout["is_token_in_rank"].logical_not_()
    elsewhere = [
        batch.x[each["is_token_in_rank"][:, world.rank] == (each is layout)]
        for batch, each in zip(batches, layouts, strict=True)
    ]
    assert_equal(buffer.dispatch(mine.x, **layout)[0], torch.cat(elsewhere))


@pytest.mark.ranks(1)
def test_a_changed_layout_is_noticed_in_inference_mode(world):
    with torch.inference_mode():
        buffer, batch = deep_ep.Buffer(world.gloo), make_batches(world)[0]
        layout = layout_of(buffer, batch.topk_idx)
        layout["is_token_in_rank"][-1] = False
        with pytest.raises(ValueError, match="other ranks than topk_idx"):
            buffer.dispatch(batch.x, topk_idx=batch.topk_idx, **layout)


def low_latency_buffer(world, **options):
    hint = deep_ep.Buffer.get_low_latency_rdma_size_hint(MOST_TOKENS, 512, world.size, 12)
    return deep_ep.Buffer(
        group=world.gloo,
        num_nvl_bytes=1 << 20,
        num_rdma_bytes=hint,
        low_latency_mode=True,
        num_qps_per_rank=LOCAL_EXPERTS,
        allow_nvlink_for_low_latency_mode=True,
        allow_mnnvl=True,
        **options,
    )


def apply_experts(world, slabs):
    experts = world.rank * LOCAL_EXPERTS + torch.arange(LOCAL_EXPERTS, device=world.device)
    return slabs * gain_of(experts).to(slabs.dtype)[:, None, None]


def low_latency_layer(world, buffer, batch):
    slabs, _, handle, _, _ = buffer.low_latency_dispatch(
        batch.x, batch.topk_idx, MOST_TOKENS, world.size * LOCAL_EXPERTS, use_fp8=False
    )
    outputs = apply_experts(world, slabs)
    return buffer.low_latency_combine(outputs, batch.topk_idx, batch.weights, handle)[0]


@pytest.mark.ranks(4)
@pytest.mark.parametrize("ending", ["at_once", "async_finish", "return_recv_hook"])
@pytest.mark.parametrize("payload", ["bf16", "fp8", "ue8m0"])
def test_low_latency_mode(world, payload, ending):
    buffer = low_latency_buffer(world)
    batches = make_batches(world, hidden=1024, dtype=torch.bfloat16)
    mine, groups = batches[world.rank], groups_of(batches, world.rank)
    flags = {} if ending == "at_once" else {ending: True}
    slab = world.size * MOST_TOKENS

    def finish(event, hook):
        assert (hook is not None) == (ending == "return_recv_hook")
        hook() if hook else event.current_stream_wait()

    totals = torch.ones(LOCAL_EXPERTS, dtype=torch.int32, device=world.device)
    buffer.clean_low_latency_buffer(MOST_TOKENS, 1024, 12)
    received, counts, handle, *end = buffer.low_latency_dispatch(
        late(mine.x),
        mine.topk_idx,
        MOST_TOKENS,
        world.size * LOCAL_EXPERTS,
        cumulative_local_expert_recv_stats=totals,
        use_fp8=payload != "bf16",
        round_scale=payload == "ue8m0",
        use_ue8m0=payload == "ue8m0",
        **flags,
    )
    finish(*end)
    assert counts.tolist() == (totals - 1).tolist() == [len(group) for group in groups]
    outputs = buffer.get_next_low_latency_combine_buffer(handle)
    assert outputs.shape == (LOCAL_EXPERTS, slab, 1024) and is_peer_visible(outputs)
    for local, group in enumerate(groups):
        assert handle[0][local, : len(group)].tolist() == [token for _, token, _ in group]
        for source, packed in enumerate(handle[1][local].tolist()):
            first, count = divmod(packed, 1 << 32)
            assert first == sum(place[0] < source for place in group)
            assert count == sum(place[0] == source for place in group)
        expected = rows_at([batch.x for batch in batches], group)
        if payload == "bf16":
            assert_equal(received[local, : len(group)], expected)
        else:
            assert_fp8_close(*(part[local, : len(group)] for part in received), expected)
        outputs[local, : len(group)] = expected * gain_of(world.rank * LOCAL_EXPERTS + local)
    if payload != "bf16":
        items = 2 if payload == "ue8m0" else 8
        assert received[1].shape == (LOCAL_EXPERTS, slab, items)
        assert received[1].stride() == (items * slab, 1, slab)

    out = torch.empty_like(mine.x)
    result, *end = buffer.low_latency_combine(
        late(outputs), mine.topk_idx, mine.weights, handle, out=out, **flags
    )
    finish(*end)
    assert result is out
    assert_near(out, scaled_sum(mine))

    result, *end = buffer.low_latency_combine(
        torch.zeros_like(outputs), mine.topk_idx, mine.weights, handle, zero_copy=True, **flags
    )
    finish(*end)
    assert_near(result, scaled_sum(mine))


@pytest.mark.ranks(4)
@pytest.mark.parametrize("hooked", [False, True])
@pytest.mark.parametrize("tokens", [2, MOST_TOKENS])
def test_a_low_latency_combine_follows_its_own_topk_idx(world, tokens, hooked):
    buffer = low_latency_buffer(world)
    mine = make_batches(world, dtype=torch.bfloat16, tokens=tokens)[world.rank]
    slabs, _, handle, _, hook = buffer.low_latency_dispatch(
        mine.x, mine.topk_idx, tokens, 12, use_fp8=False, return_recv_hook=hooked
    )
    if hooked:
        hook()
    outputs = apply_experts(world, slabs)
    outputs[0] = torch.nan
    kept = mine.topk_idx % LOCAL_EXPERTS != 0
    moved = mine.topk_idx.where(kept, -1).roll(1, 1).int(), mine.weights.roll(1, 1)
    result, _, hook = buffer.low_latency_combine(outputs, *moved, handle, return_recv_hook=hooked)
    if hooked:
        hook()
    assert_near(result, scaled_sum(mine, mine.weights * kept))


@pytest.mark.ranks(2)
@pytest.mark.parametrize("ending", ["destroy", "del", "group"])
def test_a_call_whose_hook_was_dropped_ends_with_its_buffer_or_group(world, ending):
    batches = make_batches(world, dtype=torch.bfloat16, tokens=MOST_TOKENS)
    batch, groups = batches[world.rank], groups_of(batches, world.rank)
    for _ in range(3):  # A team has room for two open calls.
        group = dist.new_group(backend="gloo") if ending == "group" else world.gloo
        buffer, x = deep_ep.Buffer(group, low_latency_mode=True), batch.x.clone()
        slabs, hook = buffer.low_latency_dispatch(
            x, batch.topk_idx, MOST_TOKENS, 6, use_fp8=False, return_recv_hook=True
        )[::4]
        sent = weakref.ref(x)
        del x
        if ending == "group":  # The hook outlives the buffer.
            dist.destroy_process_group(group)
            del buffer, group, hook
        else:
            del hook
            assert (sent() is not None) == batch.x.is_cuda
            if ending == "destroy":
                buffer.destroy()
            else:
                del buffer
        assert sent() is None
        assert_equal(slabs[0, : len(groups[0])], rows_at([b.x for b in batches], groups[0]))
    assert_near(low_latency_layer(world, low_latency_buffer(world), batch), scaled_sum(batch))


@pytest.mark.ranks(4)
def test_two_micro_batches_overlap(world):
    buffer = low_latency_buffer(world)
    halves = [make_batches(world, dtype=torch.bfloat16, seed=n)[world.rank] for n in range(2)]
    hooked = {"return_recv_hook": True}
    sent = [
        buffer.low_latency_dispatch(half.x, half.topk_idx, MOST_TOKENS, 12, use_fp8=False, **hooked)
        for half in halves
    ]
    sums = []
    for half, (slabs, _, handle, _, hook) in zip(halves, sent, strict=True):
        hook()
        outputs = apply_experts(world, slabs)
        sums.append(
            buffer.low_latency_combine(outputs, half.topk_idx, half.weights, handle, **hooked)
        )
    for half, (out, _, hook) in zip(halves, sums, strict=True):
        hook()
        assert_near(out, scaled_sum(half))


@pytest.mark.ranks(3, devices=["cuda"])
def test_a_call_with_a_hook_does_not_wait_for_a_late_rank(world):
    buffer, on_host = low_latency_buffer(world), dist.new_group(backend="gloo")
    batch = make_batches(world, dtype=torch.bfloat16)[world.rank]
    experts = world.size * LOCAL_EXPERTS

    def call(method, *arguments, has_late_rank, **options):
        """Rank 0 begins only once the others' GPUs are idle again."""
        if has_late_rank and world.rank == 0:
            dist.all_reduce(torch.zeros(1, device="cpu"), group=on_host)
        *results, _, hook = method(*arguments, return_recv_hook=True, **options)
        torch.cuda.synchronize()
        if has_late_rank and world.rank != 0:
            dist.all_reduce(torch.zeros(1, device="cpu"), group=on_host)
        hook()
        return results

    for late in (False, True):  # The first plan sets the team up.
        inputs = batch.x, batch.topk_idx, MOST_TOKENS, experts
        slabs, _, handle = call(
            buffer.low_latency_dispatch, *inputs, use_fp8=False, has_late_rank=late
        )
        inputs = apply_experts(world, slabs), batch.topk_idx, batch.weights, handle
        (out,) = call(buffer.low_latency_combine, *inputs, has_late_rank=late)
        assert_near(out, scaled_sum(batch))


@pytest.mark.ranks(4, devices=["cuda"])
def test_low_latency_mode_in_a_graph(world):
    buffer = low_latency_buffer(world)
    batch = make_batches(world, dtype=torch.bfloat16)[world.rank]
    low_latency_layer(world, buffer, batch)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        out = low_latency_layer(world, buffer, batch)
    for seed in range(1, 4):
        for field, value in vars(make_batches(world, seed=seed)[world.rank]).items():
            getattr(batch, field).copy_(value)
        graph.replay()
        assert_near(out, scaled_sum(batch))


def negated(tensor):
    """The same values, lazily."""
    return torch._neg_view(-tensor)


@pytest.mark.ranks(2)
@pytest.mark.parametrize("hooked", [False, True])
def test_negated_views_equal_their_resolved_copies(world, hooked):
    buffer = low_latency_buffer(world)
    batch = make_batches(world, dtype=torch.bfloat16)[world.rank]
    topk_idx, experts = negated(batch.topk_idx), world.size * LOCAL_EXPERTS
    assert_equal(
        layout_of(buffer, topk_idx)["num_tokens_per_expert"],
        layout_of(buffer, batch.topk_idx)["num_tokens_per_expert"],
    )
    slabs, _, handle, _, _ = buffer.low_latency_dispatch(
        negated(batch.x), topk_idx, MOST_TOKENS, experts, use_fp8=False
    )
    out = negated(batch.x)
    inputs = negated(apply_experts(world, slabs)), topk_idx, negated(batch.weights), handle
    *_, hook = buffer.low_latency_combine(*inputs, out=out, return_recv_hook=hooked)
    if hooked:
        hook()
    assert_near(out.resolve_neg(), scaled_sum(batch))


@pytest.mark.ranks(2)
def test_lazy_biases_and_scales_equal_their_resolved_copies(world):
    buffer = low_latency_buffer(world)
    batch = make_batches(world)[world.rank]
    quantised, layout = batch.x.to(torch.float8_e4m3fn), layout_of(buffer, batch.topk_idx)
    rows, *_, handle, _ = buffer.dispatch(batch.x, topk_idx=batch.topk_idx, **layout)

    def results(x, scales):
        (_, arrived), *_ = buffer.dispatch((quantised, scales), handle)
        return arrived, buffer.combine(rows, handle, bias=(x, x))[0]

    def zeroed(tensor):
        return torch._efficientzerotensor(tensor.shape, dtype=tensor.dtype, device=tensor.device)

    for lazy, plain in [(negated, torch.clone), (zeroed, torch.zeros_like)]:
        expected = results(plain(batch.x), plain(batch.weights))
        for one, other in zip(results(lazy(batch.x), lazy(batch.weights)), expected, strict=True):
            assert_equal(one, other)


@pytest.mark.ranks(4)
def test_a_masked_rank_is_left_out(world):
    buffer = low_latency_buffer(world, enable_shrink=True)
    batch = make_batches(world, dtype=torch.bfloat16)[world.rank]
    status = torch.ones(world.size, dtype=torch.int32, device=world.device)
    assert_near(low_latency_layer(world, buffer, batch), scaled_sum(batch))
    buffer.get_local_buffer_tensor(dtype=torch.int8, use_rdma_buffer=True).zero_()
    buffer.low_latency_clean_mask_buffer()
    buffer.low_latency_query_mask_buffer(status)
    assert status.tolist() == [0, 0, 0, 0]
    dist.barrier(world.gloo)

    if world.rank != 2:
        buffer.low_latency_update_mask_buffer(2, True)
        alive = batch.topk_idx // LOCAL_EXPERTS != 2
        out = low_latency_layer(world, buffer, batch)
        assert_near(out, scaled_sum(batch, batch.weights * alive))
        buffer.low_latency_query_mask_buffer(status)
        assert status.tolist() == [0, 0, 1, 0]
        with pytest.raises(NotImplementedError, match="rank 2 cannot be unmasked"):
            buffer.low_latency_update_mask_buffer(2, False)
    dist.barrier(world.gloo)
    assert_near(low_latency_layer(world, low_latency_buffer(world), batch), scaled_sum(batch))


@pytest.mark.ranks(2)
def test_a_masked_rank_adds_nothing_to_the_counts_of_a_layout(world):
    buffer = deep_ep.Buffer(world.gloo, enable_shrink=True)
    x = torch.ones(2, 8, device=world.device)
    layout = layout_of(buffer, torch.tensor([[0, 1], [1, 4]], device=world.device))
    assert buffer.dispatch(x, **layout)[3] == [[2, 4, 0], [0, 2, 0]][world.rank]
    dist.barrier(world.gloo)
    if world.rank == 0:
        buffer.low_latency_update_mask_buffer(1, True)
        used = [empty(2, 3, dtype=torch.int32, device=world.device).fill_(99) for _ in range(8)]
        del used
        assert buffer.dispatch(x, **layout)[3] == [1, 2, 0]
    dist.barrier(world.gloo)


@pytest.mark.ranks(4)
@pytest.mark.parametrize("sync", [True, False])
@pytest.mark.parametrize("expand", [True, False])
def test_elastic_buffer(world, expand, sync):
    buffer = deep_ep.ElasticBuffer(
        group=world.gloo, num_max_tokens_per_rank=MOST_TOKENS, hidden=24, num_topk=TOP_K, sl_idx=0
    )
    batches = make_batches(world, dtype=torch.bfloat16)
    mine, groups = batches[world.rank], groups_of(batches, world.rank)
    places, experts, weights = by_rank(batches, world.rank)
    sms = buffer.get_theoretical_num_sms(num_experts=12, num_topk=TOP_K)
    budget = {"num_sms": sms, "num_qps": buffer.get_theoretical_num_qps(sms)}
    totals = torch.zeros(LOCAL_EXPERTS, dtype=torch.int32, device=world.device)

    (rows, scales), got_experts, got_weights, handle, event = buffer.dispatch(
        (late(mine.x), mine.x[:, :3].float()),
        mine.topk_idx,
        mine.weights,
        totals,
        num_experts=12,
        expert_alignment=4,
        previous_event=buffer.capture(),
        async_with_compute_stream=True,
        allocate_on_comm_stream=True,
        do_cpu_sync=int(sync),  # As DeepEP's own test gives it.
        do_expand=expand,
        use_tma_aligned_col_major_sf=True,
        **budget,
    )
    event.current_stream_wait()
    counts = [len(group) for group in groups]
    padded = [round_up(count, 4) for count in counts]
    starts = [0, *itertools.accumulate(padded)]
    assert totals.tolist() == counts
    assert handle.num_recv_tokens_per_expert_list == (padded if sync else [])
    from_lower = [sum(source <= rank for source, _ in places) for rank in range(world.size)]
    assert handle.psum_num_recv_tokens_per_scaleup_rank.tolist() == from_lower
    assert scales.stride() == (1, round_up(len(rows), 4))
    if expand:
        assert len(rows) == (starts[-1] if sync else 204) and got_experts is None
        filled = [start + n for start, count in zip(starts, counts) for n in range(count)]  # noqa: B905
        places = [place for group in groups for place in group]
        weights = torch.stack([batches[r].weights[t, k] for r, t, k in places])
        ends = [start + count for start, count in zip(starts, counts)]  # noqa: B905
    else:
        assert len(rows) == (len(places) if sync else world.size * MOST_TOKENS)
        filled, ends = list(range(len(places))), starts[1:]
        assert_equal(got_experts[filled], experts)
    assert handle.psum_num_recv_tokens_per_expert.tolist() == ends
    arrived = rows_at([batch.x for batch in batches], places)
    assert_equal(rows[filled], arrived)
    assert_equal(scales[filled], arrived[:, :3].float())
    assert_equal(got_weights[filled], weights)
    assert_equal(buffer.dispatch(-mine.x, handle=handle)[0][filled], -arrived)

    row_of = dict(zip(places, filled, strict=True))
    tokens = sorted({place[:2] for place in places})
    assert len(handle.recv_src_metadata) == (len(tokens) if sync else world.size * MOST_TOKENS)
    assert handle.recv_src_metadata[: len(tokens)].tolist() == [
        [r * MOST_TOKENS + t, -1, *(row_of.get((r, t, k), -1) for k in range(TOP_K))]
        for r, t in tokens
    ]

    gains = got_weights[:, None] if expand else got_weights.sum(1, keepdim=True)
    out, returned, _ = buffer.combine(
        (rows * gains).bfloat16(), handle, got_weights, mine.x, **budget
    )
    assert_equal(returned, mine.weights * (mine.topk_idx >= 0))
    assert_near(out, (mine.x * (1 + returned.sum(1, keepdim=True))).bfloat16())


@pytest.mark.ranks(4)
def test_elastic_ranks_may_differ_in_their_most_tokens_if_they_sync(world):
    """Megatron-LM gives each rank's own count."""
    batch = make_batches(world)[world.rank]
    buffer = deep_ep.ElasticBuffer(world.gloo, num_max_tokens_per_rank=len(batch.x))
    rows, _, _, handle, _ = buffer.dispatch(batch.x, batch.topk_idx, num_experts=12, do_expand=True)
    assert_near(buffer.combine(rows, handle)[0], batch.x * (batch.topk_idx >= 0).sum(1)[:, None])


@pytest.mark.ranks(2, devices=["cpu"])
def test_the_elastic_size_hint_tells_when_a_buffer_is_too_small(world):
    """torchtitan keeps its buffer, with that one's limit on tokens, until the hint outgrows it."""
    buffer = deep_ep.ElasticBuffer(world.gloo, num_max_tokens_per_rank=8, hidden=24)
    hints = [buffer.get_buffer_size_hint(world.gloo, tokens, 24) for tokens in (7, 8, 9)]
    assert [hint <= buffer.num_bytes for hint in hints] == [True, True, False]


@pytest.mark.ranks(2)
def test_elastic_barrier_waits_for_the_last_rank(world):
    buffer, store = deep_ep.ElasticBuffer(world.gloo), world.gloo.get_group_store()
    batch = make_batches(world)[world.rank]
    buffer.dispatch(batch.x, batch.topk_idx, num_experts=6)
    key = f"late on {world.device.type}"
    if world.rank == 1:
        time.sleep(0.2)
        store.set(key, "came")
    buffer.barrier(with_cpu_sync=True)
    assert store.check([key])


@pytest.mark.ranks(2, outliving=True)
@pytest.mark.parametrize("limit", ["num_cpu_timeout_secs", "num_gpu_timeout_secs"])
def test_elastic_timeouts_end_a_wait_for_a_missing_rank(world, limit):
    group, batch = dist.new_group(backend="gloo"), make_batches(world)[world.rank]
    deep_ep.ElasticBuffer(group).dispatch(batch.x, batch.topk_idx, num_experts=6)
    dist.barrier(world.gloo)
    if world.rank == 0:
        buffer = deep_ep.ElasticBuffer(group, **{limit if batch.x.is_cuda else CPU_LIMIT: 0.25})
        with pytest.raises(dist.DistBackendError, match=r"0\.25 s"):
            buffer.dispatch(batch.x, batch.topk_idx, num_experts=6)
    dist.barrier(world.gloo)


@pytest.mark.ranks(2)
@pytest.mark.parametrize(("multiple", "expected"), [(True, 0), (False, 1)])
def test_elastic_combine_rounds_once_if_asked(world, multiple, expected):
    """256 + 1 rounds to 256 in BF16, so a rounded sum on rank 0 loses the 1."""
    buffer = deep_ep.ElasticBuffer(world.gloo, allow_multiple_reduction=multiple)
    topk_idx = torch.tensor([[0, 1, 2]], device=world.device)
    x = torch.zeros(1, 8, dtype=torch.bfloat16, device=world.device)
    rows, _, _, handle, _ = buffer.dispatch(x, topk_idx, num_experts=4, do_expand=True)
    rows[:2], rows[2:] = (256, 1) if world.rank == 0 else (-256, 0)
    assert buffer.combine(rows, handle)[0].tolist() == [[expected] * 8]


@pytest.mark.ranks(1)
def test_what_cannot_be_honoured_raises(world):
    group, batch = world.gloo, make_batches(world, dtype=torch.bfloat16)[0]
    buffer, elastic = deep_ep.Buffer(group, num_nvl_bytes=64), deep_ep.ElasticBuffer(group)
    routing = batch.x, batch.topk_idx, MOST_TOKENS, LOCAL_EXPERTS
    slabs, _, handle, _, _ = buffer.low_latency_dispatch(*routing, use_fp8=False)
    sums = slabs, batch.topk_idx, batch.weights, handle
    normal = buffer.dispatch(batch.x, **layout_of(buffer, batch.topk_idx))[4]
    flat = elastic.dispatch(batch.x, batch.topk_idx, num_experts=LOCAL_EXPERTS)[3]
    for message, call in {
        "do_expand is True": lambda: elastic.dispatch(batch.x, handle=flat, do_expand=True),
        "recv_stats has shape": lambda: elastic.dispatch(
            batch.x, handle=flat, cumulative_local_expert_recv_stats=batch.topk_idx
        ),
        "comm": lambda: deep_ep.Buffer(None, comm=object()),
        "num_cpu_bytes": lambda: deep_ep.ElasticBuffer(group, num_cpu_bytes=1),
        "negative": lambda: deep_ep.ElasticBuffer(group, num_gpu_timeout_secs=-1),
        "cost_stats": lambda: buffer.low_latency_dispatch(*routing, None, batch.topk_idx),
        "use_nvfp4": lambda: buffer.low_latency_dispatch(*routing, use_nvfp4=True),
        "needs round_scale": lambda: buffer.low_latency_dispatch(*routing, use_ue8m0=True),
        "max_tokens": lambda: buffer.low_latency_dispatch(*routing[:2], 4, LOCAL_EXPERTS),
        "zero_copy needs": lambda: buffer.low_latency_combine(*sums, zero_copy=True),
        "out has shape": lambda: buffer.low_latency_combine(*sums, out=batch.x[1:]),
        "enable_shrink": buffer.low_latency_clean_mask_buffer,
        "needs a handle": lambda: buffer.dispatch(batch.x),
        "not both": lambda: buffer.dispatch(batch.x, normal, topk_idx=batch.topk_idx),
        "do not fit": lambda: buffer.get_local_buffer_tensor(torch.int32, torch.Size([16]), 1),
        "num_max_tokens_per_rank": lambda: elastic.dispatch(
            batch.x, batch.topk_idx, num_experts=LOCAL_EXPERTS, do_cpu_sync=False
        ),
    }.items():
        with pytest.raises((NotImplementedError, ValueError, TypeError), match=message):
            call()
