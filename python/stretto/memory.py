"""Tensors that the other ranks of a node can address, so that their data moves only once."""

import contextlib
import functools
import math
import threading
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import torch

from . import _C, _ep

__all__ = ["empty", "memory_pool", "new_pool"]

Device = torch.device | str | int | None


@dataclass
class _ThreadPool:
    pool: torch.cuda.MemPool
    entered: bool = False


# Torch lets one thread at a time enter a pool, and only once. Pools outlive their threads, since
# their tensors may.
_pools: dict[tuple[int, int], _ThreadPool] = {}


@functools.cache
def _cuda_allocator() -> torch.cuda.memory.CUDAPluggableAllocator:
    _ep.set_pool_context(_C.context_address())
    return torch.cuda.memory.CUDAPluggableAllocator(
        _ep.__file__, "stretto_torch_allocate", "stretto_torch_free"
    )


def new_pool() -> torch.cuda.MemPool:
    """Makes a pool of peer-visible memory on the current GPU, such as a CUDA graph needs."""
    return torch.cuda.MemPool(_cuda_allocator().allocator())


@contextlib.contextmanager
def memory_pool(device: Device = None) -> Iterator[None]:
    """Puts the CUDA tensors that this thread makes meanwhile in peer-visible memory.

    `device` is the current GPU by default. Nothing changes for the CPU, whose allocator has no
    pools, nor inside a compiled function or a captured graph, which place their own tensors.
    """
    index = None if torch.compiler.is_compiling() else _gpu_index(device)
    if index is None or torch.cuda.is_current_stream_capturing():
        yield
        return
    key = (threading.get_ident(), index)
    if key not in _pools:
        with torch.cuda.device(index):
            _pools[key] = _ThreadPool(new_pool())
    mine = _pools[key]
    if mine.entered:
        yield
        return
    mine.entered = True
    try:
        with torch.cuda.use_mem_pool(mine.pool, index):
            yield
    finally:
        mine.entered = False


def _gpu_index(device: Device) -> int | None:
    if device is None:
        return torch.cuda.current_device() if torch.cuda.is_available() else None
    device = torch.device(device)
    if device.type != "cuda":
        return None
    return torch.cuda.current_device() if device.index is None else device.index


def empty(
    *size: int | Sequence[int], dtype: torch.dtype | None = None, device: Device = None
) -> torch.Tensor:
    """As `torch.empty`, in peer-visible memory. The call is local, and ranks may differ in size."""
    layout = torch.empty(*size, dtype=dtype, device="meta")  # type: ignore[arg-type]
    device = torch.get_default_device() if device is None else torch.device(device)
    if torch.compiler.is_compiling():
        return torch.empty_like(layout, device=device)
    with memory_pool(device):
        return allocate(layout.shape, layout.dtype, device)


def allocate(shape: Sequence[int], dtype: torch.dtype, device: torch.device) -> torch.Tensor:
    """`empty` for a caller that has entered `memory_pool(device)`."""
    elements = math.prod(shape)
    if device.type == "cuda":
        return torch.empty(_round_up(elements), dtype=dtype, device=device).resize_(shape)
    if device.type != "cpu":
        raise ValueError(f"peer-visible memory is on the CPU or a CUDA device, not on {device}")
    tensor = torch.empty(0, dtype=dtype, device=device)
    if elements == 0:
        return tensor.resize_(shape)
    block = _ep.HostBlock(_C.context_address(), _round_up(elements) * dtype.itemsize)
    flat = torch.frombuffer(block, dtype=torch.uint8, count=elements * dtype.itemsize)
    return tensor.set_(flat.untyped_storage()).resize_(shape)


def _round_up(elements: int) -> int:
    """Adds at most a sixteenth, so that steps with slightly different counts share blocks."""
    step = 1 << max(elements.bit_length() - 5, 0)
    return -(-elements // step) * step
