"""Tensors that the other ranks of a node can address, so that their data moves only once."""

import contextlib
from collections.abc import Iterator, Sequence

import torch

from ._heaps import empty_on, gpu_pool, new_pool

__all__ = ["empty", "memory_pool", "new_pool"]

Device = torch.device | str | int | None


@contextlib.contextmanager
def memory_pool(device: Device = None) -> Iterator[None]:
    """Puts the CUDA tensors that this thread makes meanwhile in peer-visible memory.

    `device` is the current GPU by default. Nothing changes for the CPU, whose allocator has no
    pools, nor inside a compiled function, which places its own tensors.
    """
    gpu = None if torch.compiler.is_compiling() else _gpu_of(device)
    if gpu is None:
        yield
    else:
        with gpu_pool(gpu):
            yield


def _gpu_of(device: Device) -> torch.device | None:
    if device is None and not torch.cuda.is_available():
        return None
    device = torch.device("cuda" if device is None else device)
    if device.type != "cuda":
        return None
    torch.cuda.init()
    return torch.device("cuda", torch.cuda.current_device()) if device.index is None else device


def empty(
    *size: int | Sequence[int], dtype: torch.dtype | None = None, device: Device = None
) -> torch.Tensor:
    """As `torch.empty`, in peer-visible memory. The call is local, and ranks may differ in size."""
    layout = torch.empty(*size, dtype=dtype, device="meta")  # type: ignore[arg-type]
    device = torch.get_default_device() if device is None else torch.device(device)
    if torch.compiler.is_compiling():
        return torch.empty_like(layout, device=device)
    return empty_on(_gpu_of(device) or device, layout.shape, layout.dtype)
