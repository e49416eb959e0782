"""NVFP4 and MXFP8 payloads, bit for bit against casts in plain torch."""

import pytest
import torch

from experts import LOCAL_EXPERTS, assert_equal, groups_of, make_batches, rows_at
from stretto import deep_ep, ep

E2M1 = torch.tensor([0, 0.5, 1, 1.5, 2, 3, 4, 6])


def to_nvfp4(x, global_scale):
    """Bytes of values and of scales. The nearest value is searched for, even codes first."""
    blocks = x.cpu().float().unflatten(1, (-1, 16))
    largest = blocks.abs().amax(2, keepdim=True)
    scales = (global_scale * (largest * (1 / 6))).clamp(max=448).to(torch.float8_e4m3fn)
    factors = torch.where(scales.float() == 0, 0, 1 / (scales.float() * (1 / global_scale)))
    order = torch.tensor([0, 2, 4, 6, 1, 3, 5, 7])
    distances = (blocks * factors).abs().clamp(max=6).double()[..., None] - E2M1[order]
    codes = (order[distances.abs().argmin(3)] + 8 * blocks.signbit()).flatten(1)
    return (codes[:, ::2] + 16 * codes[:, 1::2]).byte(), scales[..., 0].view(torch.uint8)


def to_mxfp8(x):
    blocks = x.float().unflatten(1, (-1, 32))
    exponents = (blocks.abs().amax(2) / 448).log2().ceil().clamp(min=-127)
    values = (blocks / exponents.exp2()[..., None]).flatten(1).to(torch.float8_e4m3fn)
    return values.view(torch.uint8), (exponents + 127).byte()


def batches_with_edge_cases(world, hidden):
    """Blocks of ties, of zeros, too small for a scale, and too large for one."""
    batches = make_batches(world, hidden, torch.bfloat16)
    ties = torch.tensor([6, 0.25, 0.75, 1.25, 1.75, 2.5, 3.5, 5])
    for batch in batches:
        batch.x[:, :16] = torch.cat([ties, -ties])
        batch.x[:, 16:32] = 0
        batch.x[:, 32:48] *= 1e-6
        batch.x[:, 48:64] *= 1e4
    return batches


@pytest.mark.ranks(4)
@pytest.mark.parametrize(("most_tokens", "hooked", "scale"), [(16, False, 2.0), (40, True, 487.3)])
def test_low_latency_dispatch_casts_to_nvfp4(world, most_tokens, hooked, scale):
    batches, global_scale = batches_with_edge_cases(world, 192), torch.tensor(scale)
    mine, slab = batches[world.rank], world.size * most_tokens
    (values, scales), _, _, _, hook = deep_ep.Buffer(world.gloo).low_latency_dispatch(
        mine.x,
        mine.topk_idx,
        most_tokens,
        world.size * LOCAL_EXPERTS,
        use_fp8=False,
        use_nvfp4=True,
        x_global_scale=global_scale.to(world.device),
        return_recv_hook=hooked,
    )
    if hooked:
        hook()
    tiles = -(-slab // 128)
    assert values.shape == (slab, 96, LOCAL_EXPERTS) and values.permute(2, 0, 1).is_contiguous()
    assert scales.shape == (32, 4, tiles, 4, 3, LOCAL_EXPERTS)
    assert scales.dtype == torch.float8_e4m3fn
    memory = scales.view(torch.uint8).permute(5, 2, 4, 0, 1, 3).view(LOCAL_EXPERTS, tiles, 3, 512)
    for local, group in enumerate(groups_of(batches, world.rank)):
        expected = to_nvfp4(rows_at([batch.x for batch in batches], group), global_scale)
        assert_equal(values[: len(group), :, local].cpu(), expected[0])
        for row, row_scales in enumerate(expected[1]):
            first = 16 * (row % 32) + 4 * (row // 32)
            assert_equal(memory[local, 0, :, first : first + 4].flatten().cpu(), row_scales)


@pytest.mark.ranks(4)
@pytest.mark.parametrize("payload", ["mxfp8", "nvfp4"])
def test_one_byte_scales_are_carried(world, payload):
    """160 channels do not fill the last item of four scales."""
    batches = batches_with_edge_cases(world, 160)
    cast, types = {
        "mxfp8": (to_mxfp8, (torch.float8_e4m3fn, torch.float8_e8m0fnu)),
        "nvfp4": (lambda x: to_nvfp4(x, 2.0), (torch.float4_e2m1fn_x2, torch.float8_e4m3fn)),
    }[payload]
    mine = batches[world.rank]
    x, scales = (part.to(world.device).view(t) for part, t in zip(cast(mine.x), types, strict=True))
    plan = ep.plan(mine.topk_idx, world.size * LOCAL_EXPERTS)
    received = ep.dispatch_fp8(x, plan, scales=scales)
    places = [place for group in groups_of(batches, world.rank) for place in group]
    expected = cast(rows_at([batch.x for batch in batches], places))
    assert (received.rows.dtype, received.scales.dtype) == types
    for actual, wanted in zip((received.rows, received.scales), expected, strict=True):
        assert_equal(actual.view(torch.uint8).cpu(), wanted.cpu())


@pytest.mark.ranks(4)
def test_elastic_dispatch_carries_mxfp8_as_vllm_packs_it(world):
    batches = batches_with_edge_cases(world, 256)
    mine = batches[world.rank]
    x, scales = to_mxfp8(mine.x)
    (rows, items), *_ = deep_ep.ElasticBuffer(world.gloo).dispatch(
        (x.view(torch.float8_e4m3fn), scales.view(torch.int32)),
        mine.topk_idx,
        num_experts=world.size * LOCAL_EXPERTS,
        do_expand=True,
    )
    places = [place for group in groups_of(batches, world.rank) for place in group]
    expected = to_mxfp8(rows_at([batch.x for batch in batches], places))
    assert_equal(rows.view(torch.uint8), expected[0])
    assert_equal(items.view(torch.uint8), expected[1])
