"""Moving rows along a plan."""

from typing import Literal

import torch

from . import ops
from .anchors import Anchors, tied
from .checks import SUMMED_TYPES, check_tensor, refuse_tangents
from .planning import Plan
from .refusals import noting_refusals
from .route import Cast, Received, as_items
from .route_keys import route_of

ScaleFormat = Literal["float", "pow2", "ue8m0"]

_CASTS = {"float": int(Cast.FP8), "pow2": int(Cast.FP8_POW2), "ue8m0": int(Cast.FP8_UE8M0)}

_noting_refusals = noting_refusals(
    lambda _x=None, plan=None, *_, **__: route_of(plan._route_key).team
)


@_noting_refusals
def dispatch(x: torch.Tensor, plan: Plan, weights: torch.Tensor | None = None) -> Received:
    """Sends each row of `x` [T, hidden] to its experts' ranks, with its router `weights` [T, K].

    The results are in peer-visible memory. Gradients flow to `x` and to `weights`.
    """
    if x.dtype not in SUMMED_TYPES and _wants_gradient(x, weights):
        raise TypeError(f"x is {x.dtype}, but gradients need bfloat16, float16 or float32")
    return _dispatch(x, plan, weights, None, 0)


@_noting_refusals
def dispatch_fp8(
    x: torch.Tensor,
    plan: Plan,
    weights: torch.Tensor | None = None,
    *,
    scales: torch.Tensor | None = None,
    scale_format: ScaleFormat = "float",
) -> Received:
    """As `dispatch`, but the rows arrive as FP8 with scales, and no gradient flows.

    With `scales` [T, S], `x` is already quantised, and both arrive as they are. Scales are float32,
    int32, or of one byte, as in MXFP8 and NVFP4. Otherwise `x` is BF16, and is cast to E4M3 on the
    way, with a scale in `scale_format` for each 128 channels.
    """
    if scale_format not in _CASTS:
        raise ValueError(f"scale_format is {scale_format!r}, but must be float, pow2 or ue8m0")
    if scales is not None and scale_format != "float":
        raise ValueError("scale_format is for a cast, but scales are given")
    if _wants_gradient(x, weights, scales):
        raise ValueError("dispatch_fp8 has no gradient: detach its inputs, or use torch.no_grad")
    if scales is None or scales.dtype.itemsize != 1:
        return _dispatch(x, plan, weights, scales, _CASTS[scale_format] if scales is None else 0)
    check_tensor("scales", scales, (plan.num_tokens, None), None)
    rows, weights, experts, items = _dispatch(x, plan, weights, as_items(scales), 0)
    assert items is not None
    return Received(rows, weights, experts, items.view(scales.dtype)[:, : scales.shape[1]])


@_noting_refusals
def combine(
    rows: torch.Tensor,
    plan: Plan,
    weights: torch.Tensor | None = None,
    bias: torch.Tensor | None = None,
) -> torch.Tensor:
    """Sums the experts' `rows` [N, hidden] on their source ranks, in float32, to [T, hidden].

    Each row is scaled by its slot of `weights` [T, K], and `bias` [T, hidden] is added. Gradients
    flow to all three. A rank without rows need not run its experts. Rows that peers have not
    mapped are copied first: see `stretto.empty` and `stretto.memory_pool`.
    """
    if plan.layout == "by_rank" and weights is not None:
        raise ValueError(
            "a by_rank row stands for several slots: dispatch the weights, and apply them there"
        )
    refuse_tangents(rows, weights, bias)
    weights = _as_float(weights)
    anchor = None
    if not torch.compiler.is_compiling() and plan._anchors and torch.is_grad_enabled():
        anchor = plan._anchors.take()
    if anchor is None:
        return _combine(rows, plan, weights, bias)
    out = _combine(rows if rows.requires_grad else tied(rows, anchor), plan, weights, bias)
    out.grad_fn.anchor = anchor  # type: ignore[union-attr]
    return out


def _combine(
    rows: torch.Tensor, plan: Plan, weights: torch.Tensor | None, bias: torch.Tensor | None
) -> torch.Tensor:
    by_rank = plan.layout == "by_rank"
    inputs = plan._route_key, rows, weights, None, bias, plan.num_tokens, plan.top_k, by_rank
    out: torch.Tensor
    if not ops.may_skip_op(rows, weights, bias) or plan._route is None:
        out, _ = ops.combine(*inputs)
        return out
    combined = plan._route.combine(rows, weights, () if bias is None else (bias,))
    if not _wants_gradient(rows, weights, bias):
        return combined.sums
    out, _ = ops.EagerCombine.apply(combined, *inputs)  # type: ignore[no-untyped-call]
    return out


def _dispatch(
    x: torch.Tensor,
    plan: Plan,
    weights: torch.Tensor | None,
    scales: torch.Tensor | None,
    cast: int,
) -> Received:
    refuse_tangents(x, weights, scales)
    weights = _as_float(weights)
    by_rank = plan.layout == "by_rank"
    inputs = plan._route_key, x, weights, scales, cast, plan.num_rows, plan.top_k, by_rank
    if ops.may_skip_op(x, weights, scales) and plan._route is not None:
        # A GPU is idle once an exact plan has ended, so the rows go before any bookkeeping.
        received = plan._route.allocate_and_dispatch(x, weights, scales, cast)
        if _wants_gradient(x, weights):
            tracked = ops.EagerDispatch.apply(received, *inputs)  # type: ignore[no-untyped-call]
            _add_anchor(plan, tracked[0])
            return Received(*tracked)
        return received
    rows, row_weights, experts, row_scales = ops.dispatch(*inputs)
    if rows.requires_grad and not torch.compiler.is_compiling():
        _add_anchor(plan, rows)
    return Received(
        rows,
        None if weights is None else row_weights,
        experts if by_rank and weights is not None else None,
        row_scales if cast or scales is not None else None,
    )


def _add_anchor(plan: Plan, rows: torch.Tensor) -> None:
    plan._anchors = plan._anchors or Anchors()
    plan._anchors.add(rows)


def _as_float(weights: torch.Tensor | None) -> torch.Tensor | None:
    return weights if weights is None or weights.dtype == torch.float32 else weights.float()


def _wants_gradient(*tensors: torch.Tensor | None) -> bool:
    return torch.is_grad_enabled() and any(t is not None and t.requires_grad for t in tensors)
