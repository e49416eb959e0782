"""The library takes bare addresses, so every tensor is checked here before it gets one."""

from collections.abc import Collection

import torch
from torch.autograd import forward_ad

INDEX_TYPES = (torch.int32, torch.int64)
SCALE_TYPES = (torch.float32, torch.int32)
SUMMED_TYPES = (torch.bfloat16, torch.float16, torch.float32)


def check_tensor(
    name: str,
    tensor: torch.Tensor,
    shape: tuple[int | None, ...],
    device: torch.device | None,
    dtypes: Collection[torch.dtype] | None = None,
) -> None:
    """None stands for any length, device or type."""
    if not isinstance(tensor, torch.Tensor):
        raise TypeError(f"{name} is a {type(tensor).__name__}, but must be a tensor")
    if not _fits(tensor.shape, shape):
        lengths = ", ".join("any" if length is None else str(length) for length in shape)
        raise ValueError(f"{name} has shape {list(tensor.shape)}, but must have [{lengths}]")
    if device is not None and tensor.device != device:
        raise ValueError(f"{name} is on {tensor.device}, but must be on {device}")
    if dtypes is not None and tensor.dtype not in dtypes:
        raise TypeError(f"{name} is {tensor.dtype}, but must be {' or '.join(map(str, dtypes))}")


def refuse_tangents(*tensors: torch.Tensor | None) -> None:
    """Torch would take the tangent of these calls' results for zero."""
    if forward_ad._current_level >= 0 and any(
        tensor is not None and forward_ad.unpack_dual(tensor).tangent is not None
        for tensor in tensors
    ):
        raise NotImplementedError("Stretto's calls have no forward-mode derivatives")


def resolved(tensor: torch.Tensor) -> torch.Tensor:
    """A lazily conjugated, negated or zeroed tensor holds other values than its memory does."""
    if tensor._is_zerotensor():
        return torch.zeros(tensor.shape, dtype=tensor.dtype, device=tensor.device)
    return tensor.resolve_conj().resolve_neg() if tensor.is_neg() or tensor.is_conj() else tensor


def dense(tensor: torch.Tensor) -> torch.Tensor:
    """The values of `tensor`, back to back in memory."""
    return resolved(tensor).contiguous()


def _fits(lengths: torch.Size, shape: tuple[int | None, ...]) -> bool:
    if len(lengths) != len(shape):
        return False
    for axis, wanted in enumerate(shape):
        if wanted is not None and wanted != lengths[axis]:
            return False
    return True


def check_routing(topk_idx: torch.Tensor, num_experts: int, ranks: int) -> None:
    check_tensor("topk_idx", topk_idx, (None, None), None, INDEX_TYPES)
    if not (topk_idx.is_cuda or topk_idx.is_cpu):
        raise ValueError(f"topk_idx is on {topk_idx.device}, but must be on the CPU or on CUDA")
    if not 0 < num_experts <= 65536 or num_experts % ranks != 0:
        raise ValueError(
            f"num_experts is {num_experts}, but must be a positive multiple of the group's "
            f"{ranks} ranks, up to 65536"
        )


def require(holds: torch.Tensor, problem: str, *, may_wait: bool) -> None:
    """Raises unless all of `holds` is true. A GPU that may not be waited for asserts it."""
    if holds.is_cuda and not may_wait:
        torch._assert_async(holds.all(), problem)
    elif not holds.all():
        raise ValueError(problem)


def check_counts(**counts: int) -> None:
    for name, count in counts.items():
        if not 0 <= count < 2**31:
            raise ValueError(f"{name} is {count}, but must be 0 to 2^31 - 1")
