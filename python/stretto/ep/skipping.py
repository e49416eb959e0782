"""Gives a rank that skips its experts the backward calls that its peers will wait in."""

from collections.abc import Callable

import torch
from torch import Tensor
from torch._dynamo.utils import _disable_side_effect_safety_checks_for_current_subtracer

from .anchors import MOST_ANCHORS, Anchors, tied
from .planning import Plan

Combine = Callable[[Tensor, Plan, Tensor | None, Tensor | None], Tensor]


def note_dispatch(rows: Tensor, plan: Plan) -> None:
    """For a dispatch with a gradient."""
    if not torch.compiler.is_compiling():
        plan._anchors = plan._anchors or Anchors()
        plan._anchors.add(rows)
    elif plan.num_rows == 0:
        _set_traced_anchors(plan, (*plan._traced_anchors[1 - MOST_ANCHORS :], rows.clone()))


def combine_in_step(
    combine: Combine, rows: Tensor, plan: Plan, weights: Tensor | None, bias: Tensor | None
) -> Tensor:
    """For a combine while gradients are enabled."""
    if torch.compiler.is_compiling() or plan._traced_anchors:
        return combine(_tied_in_trace(rows, plan), plan, weights, bias)
    if plan._anchors and (anchors := plan._anchors.take()):
        if plan._anchors.are_needed_for(rows, plan._route_key):
            rows = tied(rows, anchors)
        out = combine(rows, plan, weights, bias)
        out.grad_fn.anchors = anchors  # type: ignore[union-attr]
        return out
    return combine(rows, plan, weights, bias)


def _tied_in_trace(rows: Tensor, plan: Plan) -> Tensor:
    if plan.num_rows > 0:
        return rows
    anchors = [*plan._traced_anchors, *(plan._anchors.take() if plan._anchors else ())]
    if plan._traced_anchors:
        _set_traced_anchors(plan, ())
    # A trace has no graph to search, and the rows may come from just one of several dispatches.
    return rows if rows.requires_grad and len(anchors) > 1 else tied(rows, anchors)


def _set_traced_anchors(plan: Plan, anchors: tuple[Tensor, ...]) -> None:
    # A compiled checkpoint refuses side effects, since it will not repeat them. Nor need it.
    _disable_side_effect_safety_checks_for_current_subtracer(_assign, plan, anchors)


def _assign(plan: Plan, anchors: tuple[Tensor, ...]) -> None:
    plan._traced_anchors = anchors
