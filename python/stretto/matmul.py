"""A matrix product whose inner dimension is split among the ranks, fused with a reduce-scatter."""

import math
from typing import Any, Literal

import torch
import torch.distributed as dist
from torch import Tensor

from . import _C, _teams
from ._custom_ops import collective_op
from .ep.checks import check_tensor, dense, refuse_tangents, resolved
from .ep.queues import queue_by_name, team_of_group
from .ep.refusals import noting_refusals

__all__ = ["scaled_matmul_reduce_scatter"]


def _team_of_call(*arguments: Any, group: dist.ProcessGroup | None = None, **_: Any) -> _C.Team:
    return team_of_group(arguments[5] if len(arguments) > 5 else group)


@noting_refusals(_team_of_call)
def scaled_matmul_reduce_scatter(
    a: Tensor,
    b: Tensor,
    a_scale: Tensor | None = None,
    b_scale: Tensor | None = None,
    reduce_op: Literal["sum", "avg"] = "sum",
    group: dist.ProcessGroup | None = None,
    *,
    use_fast_accum: bool = False,
) -> Tensor:
    """Sums `(a @ b) * a_scale * b_scale` over the ranks, and returns this rank's rows as BF16.

    Args:
        a: [M, K] or [M, ..., K] on a GPU, of float8_e4m3fn or bfloat16. Each rank gets M / R rows,
            and the first M % R ranks one more. With further dimensions, R must divide M.
        b: [K, N] of the same type. It is copied unless it is column-major, as `weight.T` is.
        a_scale: float32: one value, or one for each row of `a`.
        b_scale: float32: one value, or one for each column of `b`.
        reduce_op: Whether to divide the sum by R.
        group: Any process group on one node. The default is the world.
        use_fast_accum: Lets FP8 products keep their running sums in a shorter format.
    """
    group = _teams.resolve(group)
    if reduce_op not in ("sum", "avg"):
        raise ValueError(f"reduce_op is {reduce_op!r}, but must be 'sum' or 'avg'")
    if a.dim() < 2 or (a.dim() > 2 and a.shape[0] % group.size() != 0):
        raise ValueError(
            f"a has shape {list(a.shape)}, but must be [M, K], or [M, ..., K] with M a multiple of "
            f"the group's {group.size()} ranks"
        )
    vectors = a.flatten(0, -2)
    check_tensor("a", vectors, (None, None), a.device, (torch.float8_e4m3fn, torch.bfloat16))
    check_tensor("b", b, (a.shape[-1], None), a.device, (a.dtype,))
    a_scale = _flat_scale("a_scale", a_scale, vectors)
    b_scale = _flat_scale("b_scale", b_scale, b.T)
    refuse_tangents(a, b, a_scale, b_scale)
    if not a.is_cuda:
        raise ValueError(f"a is on {a.device}, but the fused matmul runs on GPUs only")
    if torch.is_grad_enabled() and (a.requires_grad or b.requires_grad):
        raise ValueError(
            "the fused matmul has no gradient: detach its inputs, or use torch.no_grad"
        )
    rows = vectors.shape[0] // group.size() + int(group.rank() < vectors.shape[0] % group.size())
    out: Tensor = _matmul_reduce_scatter(
        vectors, b.T, a_scale, b_scale, reduce_op == "avg", use_fast_accum, rows, group.group_name
    )
    return out if a.dim() == 2 else out.view(a.shape[0] // group.size(), *a.shape[1:-1], b.shape[1])


def _flat_scale(name: str, scale: Tensor | None, vectors: Tensor) -> Tensor | None:
    if scale is None:
        return None
    length = 1 if math.prod(scale.shape) == 1 else vectors.shape[0]
    check_tensor(
        f"{name}, flattened,", scale.flatten(), (length,), vectors.device, (torch.float32,)
    )
    return scale.flatten()


def _aligned(vectors: Tensor) -> Tensor:
    """The library reads each vector in pieces of 16 bytes."""
    vectors = resolved(vectors)
    stride, step = vectors.stride()
    fits = step == 1 and stride >= vectors.shape[1] and stride * vectors.itemsize % 16 == 0
    if fits and vectors.data_ptr() % 16 == 0:
        return vectors
    return vectors.clone(memory_format=torch.contiguous_format)


def _result_shape(a: Tensor, b_transposed: Tensor, *arguments: Any) -> Tensor:
    *_, rows, _group_name = arguments
    return a.new_empty(rows, b_transposed.shape[0], dtype=torch.bfloat16)


@collective_op("matmul_reduce_scatter", _result_shape)
def _matmul_reduce_scatter(
    a: Tensor,
    b_transposed: Tensor,
    a_scale: Tensor | None,
    b_scale: Tensor | None,
    average: bool,
    fast_accumulation: bool,
    rows: int,
    group_name: str,
) -> Tensor:
    queue = queue_by_name(group_name)
    out = a.new_empty(rows, b_transposed.shape[0], dtype=torch.bfloat16)
    queue.post(
        queue.team.matmul_reduce_scatter,
        a.device,
        _aligned(a),
        None if a_scale is None else dense(a_scale),
        _aligned(b_transposed),
        None if b_scale is None else dense(b_scale),
        average,
        fast_accumulation,
        out,
    )
    return out
