"""Plan, dispatch and combine as custom ops, with their shapes and gradients.

An absent result is an empty tensor. The last three arguments of a dispatch or combine are there for
its shapes: the rows of its result, K, and whether the layout is by rank.
"""

from types import NoneType
from typing import Any

import torch
from torch import Tensor

from .._custom_ops import collective_op
from .queues import queue_by_name
from .route import Cast, Combined, Layout, Received, Route, scales_of_cast
from .route_keys import make_route_key, route_of

_PLAIN_TYPES = {Tensor, NoneType}


def may_skip_op(*tensors: Tensor | None) -> bool:
    """Whether torch's dispatcher would only pass a call on, which takes longer than the call."""
    return (
        not torch.compiler.is_compiling()
        and _PLAIN_TYPES.issuperset(map(type, tensors))
        and torch._C._len_torch_dispatch_stack() == 0
        and not torch._C._are_functorch_transforms_active()
    )


def _or_empty(result: Tensor | None, beside: Tensor, dtype: torch.dtype) -> Tensor:
    return beside.new_empty(0, dtype=dtype) if result is None else result


def _plan_shapes(
    topk_idx: Tensor, group_name: str, ranks: int, num_experts: int, layout: int, *options: int
) -> tuple[Tensor, ...]:
    local_experts = num_experts // ranks
    return (
        torch.empty(1, dtype=torch.int64, device="cpu"),
        topk_idx.new_empty(ranks, dtype=torch.int32),
        topk_idx.new_empty(local_experts, dtype=torch.int32),
        topk_idx.new_empty(0 if layout == Layout.BY_RANK else local_experts + 1, dtype=torch.int64),
    )


@collective_op("ep_plan", _plan_shapes)
def plan(
    topk_idx: Tensor,
    group_name: str,
    ranks: int,
    num_experts: int,
    layout: int,
    alignment: int,
    capacity: int,
    max_tokens: int,
    sms: int,
    may_drop: bool,
    zero_unused: bool,
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    route = Route(
        queue_by_name(group_name),
        topk_idx,
        num_experts,
        layout,
        alignment=alignment,
        capacity=capacity,
        max_tokens=max_tokens,
        sms=sms,
        may_drop=may_drop,
        zero_unused=zero_unused,
    )
    return (
        make_route_key(route),
        route.tokens_per_source,
        route.rows_per_expert,
        route.expert_offsets,
    )


def _dispatch_shapes(
    route_key: Tensor,
    x: Tensor,
    weights: Tensor | None,
    scales: Tensor | None,
    cast: int,
    *sizes: int,
) -> tuple[Tensor, ...]:
    num_rows, top_k, by_rank = sizes
    weights_shape = (0,) if weights is None else (num_rows, top_k) if by_rank else (num_rows,)
    if cast:
        items, dtype = scales_of_cast(cast, x.shape[1])
        scales = x.new_empty(num_rows, items, dtype=dtype)
    elif scales is not None:
        scales = scales.new_empty(num_rows, scales.shape[1])
    return (
        x.new_empty(num_rows, x.shape[1], dtype=torch.float8_e4m3fn if cast else x.dtype),
        x.new_empty(weights_shape, dtype=torch.float32),
        x.new_empty(weights_shape if by_rank else (0,), dtype=torch.int64),
        _or_empty(scales, x, torch.float32),
    )


@collective_op("ep_dispatch", _dispatch_shapes)
def dispatch(
    route_key: Tensor,
    x: Tensor,
    weights: Tensor | None,
    scales: Tensor | None,
    cast: int,
    num_rows: int,
    top_k: int,
    by_rank: bool,
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    received = route_of(route_key).allocate_and_dispatch(x, weights, scales, cast)
    return (
        received.rows,
        _or_empty(received.weights, x, torch.float32),
        _or_empty(received.experts, x, torch.int64),
        _or_empty(received.scales, x, torch.float32),
    )


def _combine_shapes(route_key: Tensor, rows: Tensor, *arguments: Any) -> tuple[Tensor, ...]:
    _weights, row_weights, _bias, num_tokens, top_k, _by_rank = arguments
    weights_shape = (0,) if row_weights is None else (num_tokens, top_k)
    return (
        rows.new_empty(num_tokens, rows.shape[1]),
        rows.new_empty(weights_shape, dtype=torch.float32),
    )


@collective_op("ep_combine", _combine_shapes)
def combine(
    route_key: Tensor,
    rows: Tensor,
    weights: Tensor | None,
    row_weights: Tensor | None,
    bias: Tensor | None,
    num_tokens: int,
    top_k: int,
    by_rank: bool,
) -> tuple[Tensor, Tensor]:
    biases = () if bias is None else (bias,)
    out, out_weights, _ = route_of(route_key).combine(rows, weights, biases, row_weights)
    return out, _or_empty(out_weights, rows, torch.float32)


# Route keys are kept as attributes, since a hook on saved tensors might keep a mere copy.


def _remember_dispatch(ctx: Any, inputs: tuple[Any, ...], output: object) -> None:
    ctx.route_key, x, weights, _, _, _, top_k, by_rank = inputs
    ctx.weighted = weights is not None
    ctx.sizes = x.shape[0], top_k, by_rank


def _dispatch_backward(
    ctx: Any, rows_grad: Tensor, weights_grad: Tensor, *_: Tensor
) -> tuple[Tensor | None, ...]:
    carried = weights_grad if ctx.weighted else None
    x_grad, source_grad = combine(ctx.route_key, rows_grad, None, carried, None, *ctx.sizes)
    return None, x_grad, source_grad if ctx.weighted else None, None, None, None, None, None


def _remember_combine(ctx: Any, inputs: tuple[Any, ...], output: object) -> None:
    ctx.route_key, rows, weights, row_weights, bias, _, top_k, by_rank = inputs
    ctx.carries, ctx.biased = row_weights is not None, bias is not None
    ctx.sizes = rows.shape[0], top_k, by_rank
    ctx.save_for_backward(weights, rows if weights is not None and weights.requires_grad else None)


def _combine_backward(ctx: Any, out_grad: Tensor, source_grad: Tensor) -> tuple[Tensor | None, ...]:
    weights, rows = ctx.saved_tensors
    sent = source_grad if ctx.carries else weights
    rows_grad, arrived, _, _ = dispatch(
        ctx.route_key, out_grad, sent, None, int(Cast.NONE), *ctx.sizes
    )
    weights_grad, dtype = None, rows_grad.dtype
    if weights is not None and dtype == torch.float16:
        rows_grad = rows_grad.float()  # Products and weights may lie outside float16's range.
    if rows is not None:
        # Each row's product is taken where the row is, and one number for each is sent back.
        products = (rows_grad * rows).sum(1, keepdim=True, dtype=torch.float32)
        sizes = out_grad.shape[0], *ctx.sizes[1:]
        _, weights_grad = combine(ctx.route_key, products, None, products[:, 0], None, *sizes)
    if weights is not None:
        rows_grad = (rows_grad * arrived.to(rows_grad.dtype)[:, None]).to(dtype)
    carried_grad = arrived if ctx.carries else None
    bias_grad = out_grad if ctx.biased else None
    return None, rows_grad, weights_grad, carried_grad, bias_grad, None, None, None


dispatch.register_autograd(_dispatch_backward, setup_context=_remember_dispatch)
combine.register_autograd(_combine_backward, setup_context=_remember_combine)


class EagerDispatch(torch.autograd.Function):
    """The autograd node of a dispatch that bypassed the custom op."""

    @staticmethod
    def forward(ctx: Any, received: Received, *inputs: object) -> tuple[Tensor | None, ...]:
        _remember_dispatch(ctx, inputs, received)
        return tuple(received)

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> tuple[Tensor | None, ...]:
        return None, *_dispatch_backward(ctx, *grads)


class EagerCombine(torch.autograd.Function):
    """The same for a combine. In a tuple, its sums do not count as an input."""

    @staticmethod
    def forward(ctx: Any, combined: Combined, *inputs: object) -> tuple[Tensor | None, ...]:
        _remember_combine(ctx, inputs, combined)
        return combined.sums, combined.weights

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> tuple[Tensor | None, ...]:
        return None, *_combine_backward(ctx, *grads)
