"""Gives a rank that skips its experts the backward calls that its peers will wait in.

An anchor is an empty tensor whose gradient flows to a dispatch.
"""

import functools
import weakref

import torch
from torch import Tensor


def tied(rows: Tensor, anchor: Tensor) -> Tensor:
    """The same values, which depend on the anchor."""
    # A product saves tensors, so a checkpoint recomputes here, as on the ranks that ran experts.
    return rows + (anchor * anchor).sum()


class Anchors:
    """Those of a plan's latest dispatches with a gradient, until their backward pass.

    From the first combine on only the dispatched rows and the combines keep one, so that the plan
    does not keep a graph alive.
    """

    def __init__(self) -> None:
        self._waiting: list[Tensor] = []
        self._taken: weakref.ref[Tensor] | None = None

    def add(self, rows: Tensor) -> None:
        anchor, node = rows[:0].clone(), rows.grad_fn
        assert node is not None
        rows._stretto_anchor = anchor  # type: ignore[attr-defined]
        self._waiting = [*self._waiting[-1:], anchor]  # Two show that there are several.
        drop = functools.partial(_drop, weakref.ref(self), weakref.ref(anchor))
        node.register_prehook(functools.partial(_unless_graph_is_kept, drop))
        if torch._C._current_graph_task_id() != -1:
            # A checkpoint's recomputation may stop before the combine, and has no backward pass.
            torch.autograd.Variable._execution_engine.queue_callback(drop)

    def take(self) -> Tensor | None:
        """For a combine, whose node must keep it for any later one.

        After several dispatches there is none, since the peers may use any of those.
        """
        waiting, self._waiting = self._waiting, []
        if waiting:
            self._taken = weakref.ref(waiting[0]) if len(waiting) == 1 else None
        return self._taken() if self._taken else None


def _drop(owner: weakref.ref[Anchors], dropped: weakref.ref[Tensor]) -> None:
    if (anchors := owner()) is not None:
        anchors._waiting = [anchor for anchor in anchors._waiting if anchor is not dropped()]
        if anchors._taken and anchors._taken() is dropped():
            anchors._taken = None


def _unless_graph_is_kept(drop: functools.partial[None], _gradients: object) -> None:
    if not torch._C._autograd._get_current_graph_task_keep_graph():
        drop()
