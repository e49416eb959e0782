"""Where peer-visible tensors come from: the library's host memory, or a pool on a GPU."""

import contextlib
import math
from collections.abc import Iterator, Sequence

import torch

from . import _C

# Torch's allocator packs smaller tensors into shared blocks by itself.
_LARGE_BYTES = 10 << 20


def empty_on(device: torch.device, shape: Sequence[int], dtype: torch.dtype) -> torch.Tensor:
    """A GPU is named with its index."""
    if device.type == "cuda":
        return _empty_on_gpu(device, shape, dtype)
    if device.type != "cpu":
        raise ValueError(f"peer-visible memory is on the CPU or a CUDA device, not on {device}")
    elements = math.prod(shape)
    tensor = torch.empty(0, dtype=dtype, device="cpu")
    if elements == 0:
        return tensor.resize_(shape)
    block = _C.HostBlock(_with_slack(elements) * dtype.itemsize)
    flat = torch.frombuffer(block, dtype=torch.uint8, count=elements * dtype.itemsize)
    _C.make_resizable(flat)
    return tensor.set_(flat.untyped_storage()).resize_(shape)


def peer_visible_copy(tensor: torch.Tensor, dtype: torch.dtype | None = None) -> torch.Tensor:
    return empty_on(tensor.device, tensor.shape, dtype or tensor.dtype).copy_(tensor.detach())


def _empty_on_gpu(device: torch.device, shape: Sequence[int], dtype: torch.dtype) -> torch.Tensor:
    """It does without `gpu_pool`, since a GPU waits for these steps after an exact plan."""
    elements = math.prod(shape)
    _C.enter_pool(device.index, elements * dtype.itemsize)
    try:
        if elements * dtype.itemsize < _LARGE_BYTES:
            return torch.empty(shape, dtype=dtype, device=device)
        return torch.empty(_with_slack(elements), dtype=dtype, device=device).resize_(shape)
    finally:
        _C.leave_pool()


@contextlib.contextmanager
def gpu_pool(device: torch.device) -> Iterator[None]:
    _C.enter_pool(device.index, None)
    try:
        yield
    finally:
        _C.leave_pool()


def new_pool() -> torch.cuda.MemPool:
    """Makes a pool of peer-visible memory on the current GPU, for all tensors of a CUDA graph."""
    return torch.cuda.MemPool(_C.pool_allocator())


def _with_slack(elements: int) -> int:
    """Adds at most a sixteenth, so that steps with slightly different counts share blocks."""
    step = 1 << max(elements.bit_length() - 5, 0)
    return -(-elements // step) * step
