"""Ties a combine to its plan's dispatches in the autograd graph, where its rows do not.

An anchor is an empty tensor whose gradient flows to a dispatch.
"""

import functools
import math
import weakref

import torch
from torch import Tensor
from torch.autograd.graph import Node

# A plan that is never combined would otherwise keep the graphs of all its dispatches.
MOST_ANCHORS = 4


def tied(rows: Tensor, anchors: list[Tensor]) -> Tensor:
    """The same values, which depend on the anchors."""
    # A product saves tensors, so a checkpoint recomputes here, as on the ranks that ran experts.
    for anchor in anchors:
        rows = rows + (anchor * anchor).sum()
    return rows


class Anchors:
    """Those of a plan's latest dispatches with a gradient, until their backward pass.

    From the first combine on only the dispatched rows and the combines keep them, so that the plan
    does not keep a graph alive.
    """

    def __init__(self) -> None:
        self._waiting: list[Tensor] = []
        self._taken: list[weakref.ref[Tensor]] = []
        self._first_node = math.inf

    def add(self, rows: Tensor) -> None:
        anchor, node = rows[:0].clone(), rows.grad_fn
        assert node is not None
        rows._stretto_anchor = anchor  # type: ignore[attr-defined]
        self._waiting = [*self._waiting[1 - MOST_ANCHORS :], anchor]
        self._first_node = min(self._first_node, node._sequence_nr())
        drop = functools.partial(_drop, weakref.ref(self), weakref.ref(anchor))
        node.register_prehook(functools.partial(_unless_graph_is_kept, drop))
        if torch._C._current_graph_task_id() != -1:
            # A checkpoint's recomputation may stop before the combine, and has no backward pass.
            torch.autograd.Variable._execution_engine.queue_callback(drop)

    def take(self) -> list[Tensor]:
        """For a combine, whose node must keep them for any later one."""
        if self._waiting:
            anchors, self._waiting = self._waiting, []
            self._taken = [weakref.ref(anchor) for anchor in anchors]
            return anchors
        return [anchor for taken in self._taken if (anchor := taken()) is not None]

    def are_needed_for(self, rows: Tensor, route_key: Tensor) -> bool:
        """Whether no dispatch of the plan leads to `rows`, except through one of its combines."""
        nodes: list[Node | None] = [rows.grad_fn]
        seen: set[Node] = set()
        while nodes:
            node = nodes.pop()
            if node is None or node in seen or node._sequence_nr() < self._first_node:
                continue
            seen.add(node)
            if getattr(node, "route_key", None) is not route_key:
                nodes.extend(earlier for earlier, _ in reversed(node.next_functions))
            elif getattr(node, "is_dispatch", False):
                return False
        return True


def _drop(owner: weakref.ref[Anchors], dropped: weakref.ref[Tensor]) -> None:
    if (anchors := owner()) is not None:
        anchors._waiting = [anchor for anchor in anchors._waiting if anchor is not dropped()]
        anchors._taken = [taken for taken in anchors._taken if taken() is not dropped()]


def _unless_graph_is_kept(drop: functools.partial[None], _gradients: object) -> None:
    if not torch._C._autograd._get_current_graph_task_keep_graph():
        drop()
