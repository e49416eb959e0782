"""Plan, dispatch and combine as custom ops, with their shapes and gradients.

An op can pass on only tensors and numbers, so a route travels as a ticket: a CPU tensor that holds
the route's number, and whose storage keeps the route alive. An absent result is an empty tensor.
"""

import array
import itertools
import weakref
from typing import Any

import torch
from torch import Tensor
from torch._library.custom_ops import CustomOpDef
from torch._library.effects import EffectType

from .queues import queue_by_name
from .route import Cast, Layout, Route, scales_of_cast

_routes: weakref.WeakValueDictionary[int, Route] = weakref.WeakValueDictionary()
_numbers = itertools.count()

# Inductor's own graphs insist on owning every tensor's memory.
_TAGS = (torch.Tag.cudagraph_unsafe,)


class _Ticket(array.array):  # type: ignore[type-arg]
    route: Route


def make_ticket(route: Route) -> Tensor:
    ticket = _Ticket("q", [next(_numbers)])
    ticket.route = _routes[ticket[0]] = route
    return torch.frombuffer(ticket, dtype=torch.int64)


def route_of(ticket: Tensor) -> Route:
    route = _routes.get(int(ticket))
    if route is None:
        raise RuntimeError("the plan has been freed: only a copy of its ticket was kept")
    return route


@torch.library.custom_op("stretto::ep_plan", mutates_args=(), tags=_TAGS)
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
        Layout(layout),
        alignment=alignment,
        capacity=capacity,
        max_tokens=max_tokens,
        sms=sms,
        may_drop=may_drop,
        zero_unused=zero_unused,
    )
    return make_ticket(route), route.tokens_per_source, route.rows_per_expert, route.expert_offsets


@plan.register_fake
def _(
    topk_idx: Tensor, group_name: str, ranks: int, num_experts: int, layout: int, *options: int
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    local_experts = num_experts // ranks
    return (
        torch.empty(1, dtype=torch.int64, device="cpu"),
        topk_idx.new_empty(ranks, dtype=torch.int32),
        topk_idx.new_empty(local_experts, dtype=torch.int32),
        topk_idx.new_empty(0 if layout == Layout.BY_RANK else local_experts + 1, dtype=torch.int64),
    )


@torch.library.custom_op("stretto::ep_dispatch", mutates_args=(), tags=_TAGS)
def dispatch(
    ticket: Tensor,
    x: Tensor,
    weights: Tensor | None,
    scales: Tensor | None,
    cast: int,
    num_rows: int,
    top_k: int,
    by_rank: bool,
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    route = route_of(ticket)
    weighted = weights is not None
    room = route.make_room(x, scales, cast=cast, weights=weighted, experts=weighted and by_rank)
    route.dispatch(room, x, scales, weights, cast=cast)
    return (
        room.rows,
        _or_empty(room.weights, x, torch.float32),
        _or_empty(room.experts, x, torch.int64),
        _or_empty(room.scales, x, torch.float32),
    )


def _or_empty(result: Tensor | None, beside: Tensor, dtype: torch.dtype) -> Tensor:
    return beside.new_empty(0, dtype=dtype) if result is None else result


@dispatch.register_fake
def _(
    ticket: Tensor,
    x: Tensor,
    weights: Tensor | None,
    scales: Tensor | None,
    cast: int,
    num_rows: int,
    top_k: int,
    by_rank: bool,
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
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


@torch.library.custom_op("stretto::ep_combine", mutates_args=(), tags=_TAGS)
def combine(
    ticket: Tensor,
    rows: Tensor,
    weights: Tensor | None,
    row_weights: Tensor | None,
    bias: Tensor | None,
    num_tokens: int,
    top_k: int,
    by_rank: bool,
) -> tuple[Tensor, Tensor]:
    route = route_of(ticket)
    out = route.make_sums(rows)
    out_weights = None if row_weights is None else route.make_weights()
    route.combine(out, rows, weights, () if bias is None else (bias,), row_weights, out_weights)
    return out, _or_empty(out_weights, rows, torch.float32)


@combine.register_fake
def _(
    ticket: Tensor,
    rows: Tensor,
    weights: Tensor | None,
    row_weights: Tensor | None,
    bias: Tensor | None,
    num_tokens: int,
    top_k: int,
    by_rank: bool,
) -> tuple[Tensor, Tensor]:
    weights_shape = (0,) if row_weights is None else (num_tokens, top_k)
    return (
        rows.new_empty(num_tokens, rows.shape[1]),
        rows.new_empty(weights_shape, dtype=torch.float32),
    )


# Tickets are kept as attributes, since a hook on saved tensors might keep a mere copy.


def _remember_dispatch(ctx: Any, inputs: tuple[Any, ...], output: object) -> None:
    ctx.ticket, x, weights, _, _, _, top_k, by_rank = inputs
    ctx.weighted = weights is not None
    ctx.sizes = x.shape[0], top_k, by_rank


def _dispatch_backward(
    ctx: Any, rows_grad: Tensor, weights_grad: Tensor, *_: Tensor
) -> tuple[Tensor | None, ...]:
    carried = weights_grad if ctx.weighted else None
    x_grad, home_grad = combine(ctx.ticket, rows_grad, None, carried, None, *ctx.sizes)
    return None, x_grad, home_grad if ctx.weighted else None, None, None, None, None, None


def _remember_combine(ctx: Any, inputs: tuple[Any, ...], output: object) -> None:
    ctx.ticket, rows, weights, row_weights, bias, _, top_k, by_rank = inputs
    ctx.carries, ctx.biased = row_weights is not None, bias is not None
    ctx.sizes = rows.shape[0], top_k, by_rank
    ctx.save_for_backward(weights, rows if weights is not None and weights.requires_grad else None)


def _combine_backward(ctx: Any, out_grad: Tensor, home_grad: Tensor) -> tuple[Tensor | None, ...]:
    weights, rows = ctx.saved_tensors
    sent = home_grad if ctx.carries else weights
    rows_grad, arrived, _, _ = dispatch(
        ctx.ticket, out_grad, sent, None, int(Cast.NONE), *ctx.sizes
    )
    weights_grad = None
    if rows is not None:
        # Each row's product is taken where the row is, and one number for each goes home.
        products = (rows_grad * rows).sum(1, keepdim=True, dtype=torch.float32)
        sizes = out_grad.shape[0], *ctx.sizes[1:]
        _, weights_grad = combine(ctx.ticket, products, None, products[:, 0], None, *sizes)
    if weights is not None:
        rows_grad = rows_grad * arrived.to(rows_grad.dtype)[:, None]
    carried_grad = arrived if ctx.carries else None
    bias_grad = out_grad if ctx.biased else None
    return None, rows_grad, weights_grad, carried_grad, bias_grad, None, None, None


dispatch.register_autograd(_dispatch_backward, setup_context=_remember_dispatch)
combine.register_autograd(_combine_backward, setup_context=_remember_combine)


def keep_in_order(*collectives: CustomOpDef) -> None:
    """A compiler may not drop or move these: peers wait for them, even where a result is empty."""
    for op in collectives:
        op.register_effect(EffectType.ORDERED)


keep_in_order(plan, dispatch, combine)
