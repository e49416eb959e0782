"""Where peer-visible tensors come from: the library's host memory, or a pool on a GPU."""

import functools
import math
import threading
from collections.abc import Sequence

import torch

from . import _C, _ep


class Heap:
    """The host's. A heap makes tensors between its `__enter__` and `__exit__`, which may nest."""

    def __enter__(self) -> "Heap":
        return self

    def __exit__(self, *exception: object) -> None:
        pass

    def empty(self, shape: Sequence[int], dtype: torch.dtype) -> torch.Tensor:
        elements = math.prod(shape)
        tensor = torch.empty(0, dtype=dtype, device="cpu")
        if elements == 0:
            return tensor.resize_(shape)
        block = _ep.HostBlock(_C.context_address(), _with_slack(elements) * dtype.itemsize)
        flat = torch.frombuffer(block, dtype=torch.uint8, count=elements * dtype.itemsize)
        return tensor.set_(flat.untyped_storage()).resize_(shape)


class _GpuHeap(Heap):
    """While it is entered, all of its thread's new tensors on that GPU come from its pool.

    It does what `torch.cuda.use_mem_pool` does, in fewer steps, since a GPU waits for them after an
    exact plan.
    """

    # Torch's allocator packs smaller tensors into shared blocks by itself.
    _LARGE_BYTES = 10 << 20

    def __init__(self, device: torch.device) -> None:
        self._device = device
        with torch.cuda.device(device):
            self._pool = new_pool()
        self._address = device.index, self._pool.id
        # For each entry so far, whether it was the one to turn allocations to the pool.
        self._entries: list[bool] = []

    def __enter__(self) -> Heap:
        # A graph that is being captured places its own tensors.
        turns = True not in self._entries and not torch.cuda.is_current_stream_capturing()
        if turns:
            torch._C._cuda_beginAllocateCurrentThreadToPool(*self._address)
        self._entries.append(turns)
        return self

    def __exit__(self, *exception: object) -> None:
        if self._entries.pop():
            torch._C._cuda_endAllocateToPool(*self._address)
            torch._C._cuda_releasePool(*self._address)

    def empty(self, shape: Sequence[int], dtype: torch.dtype) -> torch.Tensor:
        elements = math.prod(shape)
        if elements * dtype.itemsize < self._LARGE_BYTES:
            return torch.empty(shape, dtype=dtype, device=self._device)
        return torch.empty(_with_slack(elements), dtype=dtype, device=self._device).resize_(shape)


# Torch lets one thread at a time enter a pool, so each has its own. Pools outlive their threads,
# since their tensors may.
_heaps: dict[tuple[int, torch.device], Heap] = {}


def heap_of(device: torch.device) -> Heap:
    """Returns this thread's heap. A GPU is named with its index."""
    key = threading.get_ident(), device
    heap = _heaps.get(key)
    if heap is None:
        if device.type not in ("cpu", "cuda"):
            raise ValueError(f"peer-visible memory is on the CPU or a CUDA device, not on {device}")
        heap = _heaps[key] = _GpuHeap(device) if device.type == "cuda" else Heap()
    return heap


@functools.cache
def _cuda_allocator() -> torch.cuda.memory.CUDAPluggableAllocator:
    _ep.set_pool_context(_C.context_address())
    return torch.cuda.memory.CUDAPluggableAllocator(
        _ep.__file__, "stretto_torch_allocate", "stretto_torch_free"
    )


def new_pool() -> torch.cuda.MemPool:
    """Makes a pool of peer-visible memory on the current GPU, such as a CUDA graph needs."""
    return torch.cuda.MemPool(_cuda_allocator().allocator())


def _with_slack(elements: int) -> int:
    """Adds at most a sixteenth, so that steps with slightly different counts share blocks."""
    step = 1 << max(elements.bit_length() - 5, 0)
    return -(-elements // step) * step
