"""Batches that every rank can make for all ranks, and what must arrive, worked out by loops."""

import ctypes
import dataclasses

import torch

LOCAL_EXPERTS = 3
TOP_K = 4


@dataclasses.dataclass
class Batch:
    x: torch.Tensor
    topk_idx: torch.Tensor
    weights: torch.Tensor


def make_batches(world, hidden=24, dtype=torch.float32, seed=0, tokens=None):
    """Rank 1 has no tokens. Some slots are -1, and so is all of each first token."""
    generator = torch.Generator().manual_seed(seed)
    experts = world.size * LOCAL_EXPERTS
    batches = []
    for rank in range(world.size):
        count = tokens if tokens is not None else 0 if rank == 1 else 9 + 2 * rank
        topk_idx = torch.rand(count, experts + 1, generator=generator).argsort()[:, :TOP_K] - 1
        topk_idx[:1] = -1
        x = torch.randn(count, hidden, generator=generator).to(dtype)
        weights = torch.rand(count, TOP_K, generator=generator)
        batches.append(Batch(*(t.to(world.device) for t in (x, topk_idx, weights))))
    return batches


def slots_of(batches, expert):
    """Each (source, token, slot) that names the expert, in the order of arrival."""
    return [
        (source, token, slot)
        for source, batch in enumerate(batches)
        for token, slot in (batch.topk_idx == expert).nonzero().tolist()
    ]


def groups_of(batches, rank):
    return [slots_of(batches, rank * LOCAL_EXPERTS + local) for local in range(LOCAL_EXPERTS)]


def rows_at(tensors, places):
    """Stacks tensors[source][token] for each place."""
    return torch.cat([tensors[0][:0], *(tensors[place[0]][place[1]][None] for place in places)])


def by_rank(batches, rank):
    """The (source, token) of each row, and the rows' local experts and weights."""
    places = sorted({place[:2] for group in groups_of(batches, rank) for place in group})
    experts = rows_at([batch.topk_idx for batch in batches], places) - rank * LOCAL_EXPERTS
    is_here = (experts >= 0) & (experts < LOCAL_EXPERTS)
    weights = rows_at([batch.weights for batch in batches], places)
    return places, experts.where(is_here, -1), weights * is_here


def gain_of(expert):
    """Expert e of these tests multiplies by this, which BF16 holds exactly."""
    return 1 + expert / 4


def scaled_sum(batch, weights=None):
    """What a layer of such experts gives for the batch."""
    weights = batch.weights if weights is None else weights
    gains = (weights * gain_of(batch.topk_idx) * (batch.topk_idx >= 0)).sum(1, keepdim=True)
    return (batch.x.float() * gains).to(batch.x.dtype)


def dequantise(rows, scales):
    if scales.dtype == torch.int32:
        scales = torch.exp2(scales.contiguous().view(torch.uint8).float() - 127)
    return rows.float() * scales.repeat_interleave(128, dim=-1)[..., : rows.shape[-1]]


def assert_fp8_close(rows, scales, expected):
    """E4M3 keeps three bits of fraction, and is coarser only near zero."""
    assert rows.dtype == torch.float8_e4m3fn
    torch.testing.assert_close(dequantise(rows, scales), expected.float(), rtol=1 / 16, atol=1e-4)


def assert_equal(actual, expected):
    torch.testing.assert_close(actual, expected, rtol=0, atol=0)


def assert_near(actual, expected):
    tolerance = 1e-5 if actual.dtype == torch.float32 else 3e-2
    torch.testing.assert_close(actual, expected, rtol=tolerance, atol=tolerance)


def is_in_library_memory(tensor):
    """For a graph's tensors, which all come from pools. The library maps its GPU memory itself."""
    handle, driver = ctypes.c_uint64(), ctypes.CDLL("libcuda.so.1")
    if driver.cuMemRetainAllocationHandle(ctypes.byref(handle), ctypes.c_void_p(tensor.data_ptr())):
        return False
    return driver.cuMemRelease(handle) == 0


def is_peer_visible(tensor):
    """Host memory comes from the library's unnamed files, and GPU memory from a pool."""
    address = tensor.data_ptr()
    if tensor.is_cuda:
        return any(
            0 <= address - segment["address"] < segment["total_size"]
            and tuple(segment["segment_pool_id"]) != (0, 0)
            for segment in torch.cuda.memory_snapshot()
        )
    with open("/proc/self/maps") as maps:
        ranges = [line.split()[0].split("-") for line in maps if "stretto-heap" in line]
    return any(int(first, 16) <= address < int(end, 16) for first, end in ranges)
