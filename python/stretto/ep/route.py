"""A posted plan and the calls on it, without autograd: the base of both Python interfaces."""

import enum
from collections.abc import Sequence
from typing import NamedTuple

import torch

from .. import _C
from .._heaps import empty_on, peer_visible_copy
from .checks import (
    SCALE_TYPES,
    SUMMED_TYPES,
    check_counts,
    check_routing,
    check_tensor,
    dense,
    resolved,
)
from .queues import Hook, RequestQueue
from .refusals import noting_refusals


class Layout(enum.IntEnum):
    BY_RANK = 0
    BY_EXPERT = 1
    SLABS = 2


class Cast(enum.IntEnum):
    NONE = 0
    FP8 = 1
    FP8_POW2 = 2
    FP8_UE8M0 = 3


_ELEMENTS = {
    torch.bfloat16: _C.BFLOAT16,
    torch.float16: _C.FLOAT16,
    torch.float32: _C.FLOAT32,
}
_CHANNELS_PER_SCALE = 128


class Received(NamedTuple):
    """What a dispatch brings to this rank, which holds N rows."""

    rows: torch.Tensor
    """[N, hidden]"""
    weights: torch.Tensor | None = None
    """If they were sent: [N] of float32, or by rank [N, K] with zeros for other ranks' experts."""
    experts: torch.Tensor | None = None
    """By rank, with weights: [N, K] local experts, and -1 for other ranks'."""
    scales: torch.Tensor | None = None
    """[N, S] for FP8 rows."""


class Combined(NamedTuple):
    """What a combine brings back to this rank, which has T tokens."""

    sums: torch.Tensor
    """[T, hidden]"""
    weights: torch.Tensor | None
    """[T, K], if the rows' weights were sent back."""
    hook: Hook | None
    """A split call ends with this."""


def round_up(count: int, multiple: int) -> int:
    return -(-count // multiple) * multiple


def scales_of_cast(cast: int, hidden: int) -> tuple[int, torch.dtype]:
    """The number and type of the scale items that a cast makes for each row."""
    groups = -(-hidden // _CHANNELS_PER_SCALE)
    return (-(-groups // 4), torch.int32) if cast == Cast.FP8_UE8M0 else (groups, torch.float32)


def as_items(scales: torch.Tensor) -> torch.Tensor:
    """One-byte scales [T, S] as the library's items of four, the last filled up with zeros."""
    tokens, count = scales.shape
    items = scales.new_zeros(tokens, -(-count // 4), dtype=torch.int32)
    items.view(torch.uint8)[:, :count] = scales.view(torch.uint8)
    return items


def _readable_scales(scales: torch.Tensor) -> torch.Tensor:
    """The library takes two strides of zero, as an expanded number has, for those of dense rows."""
    return resolved(scales) if any(scales.stride()) else dense(scales)


_noting_refusals = noting_refusals(lambda route, *_, **__: route.team)


class Route:
    """The library's handle for one `topk_idx`, with the dispatch and combine calls on it.

    With no capacity, `num_rows` waits for the counts. `timeout` bounds each call in the library,
    and `wait_timeout` the CPU's wait for a GPU's counts, in seconds. Zero takes the default.
    A `deferred` plan runs with the first dispatch.
    """

    @noting_refusals(lambda _route, queue, *_, **__: queue.team)
    def __init__(
        self,
        queue: RequestQueue,
        topk_idx: torch.Tensor,
        num_experts: int,
        layout: int,
        *,
        alignment: int = 1,
        capacity: int = 0,
        max_tokens: int = 0,
        sms: int = 0,
        may_drop: bool = False,
        zero_unused: bool = False,
        deferred: bool = False,
        timeout: float = 0,
        wait_timeout: float = 0,
    ) -> None:
        check_routing(topk_idx, num_experts, queue.size)
        check_counts(alignment=alignment, capacity=capacity, max_tokens=max_tokens, sms=sms)
        self.device = device = topk_idx.device
        self.index_type = topk_idx.dtype
        self.num_tokens, self.top_k = topk_idx.shape
        self.by_rank = layout == Layout.BY_RANK
        self._slabs = num_experts // queue.size if layout == Layout.SLABS else 0
        self._wait_timeout = wait_timeout
        self._zero_unused = zero_unused
        self._is_exact = capacity == 0
        self._num_rows = capacity or None
        self._exact_report: _C.Report | None = None
        self._queue = queue
        self._captured = topk_idx.is_cuda and torch.cuda.is_current_stream_capturing()
        if self._captured and capacity == 0:
            raise ValueError("a plan in a CUDA graph needs a capacity, since it cannot wait")

        local_experts = num_experts // queue.size
        self.tokens_per_source = torch.empty(queue.size, dtype=torch.int32, device=device)
        self.rows_per_expert = torch.empty(local_experts, dtype=torch.int32, device=device)
        self.expert_offsets = torch.empty(
            0 if self.by_rank else local_experts + 1, dtype=torch.int64, device=device
        )
        self._handle = _C.Handle(queue.team, local_experts)
        topk_idx = dense(topk_idx)
        self._topk_idx = topk_idx if deferred else None  # The dispatch reads it.
        queue.post(
            self._handle.plan,
            device,
            topk_idx,
            num_experts,
            layout,
            alignment,
            capacity,
            max_tokens,
            sms,
            may_drop,
            deferred,
            timeout,
            self.tokens_per_source,
            self.rows_per_expert,
            None if self.by_rank else self.expert_offsets,
        )

    @property
    def team(self) -> _C.Team:
        return self._queue.team

    @property
    def num_rows(self) -> int:
        if self._num_rows is None:
            self._num_rows = self.report().num_rows
        return self._num_rows

    def report(self) -> _C.Report:
        if self._is_exact and self._exact_report is None:
            self._exact_report = self.fresh_report()
        return self._exact_report or self.fresh_report()

    def fresh_report(self) -> _C.Report:
        """Waits for the team's calls, or for the replay of a graph, and raises if one failed."""
        if self._captured:
            torch.cuda.current_stream(self.device).synchronize()
        self._queue.finish(self._wait_timeout)
        report = self._handle.report()
        if report.status != _C.OK:
            self._queue.raise_for(
                report.status,
                "more rows go to some rank than its capacity holds"
                if report.status == _C.OVERFLOW
                else "some rank's topk_idx names an expert that does not exist",
            )
        return report

    def allocate_received(
        self,
        x: torch.Tensor,
        scales: torch.Tensor | None = None,
        *,
        cast: int = Cast.NONE,
        weights: bool = False,
        experts: bool = False,
        column_major_scales: bool = False,
    ) -> Received:
        """Peer-visible buffers for a dispatch of `x`.

        Unless rows are by rank, `experts` gives each row's slot of topk_idx. Column-major scales of
        slabs are [L, rows of a slab, S], with a matrix for each.
        """
        check_tensor("x", x, (self.num_tokens, None), self.device)
        rows, hidden = self.num_rows, x.shape[1]
        scale_format = scales_of_cast(cast, hidden) if cast else None
        if scales is not None:
            check_tensor("scales", scales, (self.num_tokens, None), self.device, SCALE_TYPES)
            scale_format = scales.shape[1], scales.dtype
        device = self.device
        return Received(
            empty_on(device, (rows, hidden), torch.float8_e4m3fn if cast else x.dtype),
            empty_on(device, self._weights_shape(), torch.float32) if weights else None,
            empty_on(device, self._weights_shape(), self.index_type) if experts else None,
            scale_format and self._empty_scales(*scale_format, column_major_scales),
        )

    def allocate_sources(self) -> torch.Tensor:
        """[N, 2] for each row's source rank and token."""
        return empty_on(self.device, (self.num_rows, 2), torch.int32)

    def _empty_scales(self, items: int, dtype: torch.dtype, column_major: bool) -> torch.Tensor:
        device, rows = self.device, self.num_rows
        if not column_major:
            return empty_on(device, (rows, items), dtype)
        if self._slabs:
            return empty_on(device, (self._slabs, items, rows // self._slabs), dtype).mT
        # Bulk copies want each column to start on 16 bytes.
        return empty_on(device, (items, round_up(rows, 4)), dtype)[:, :rows].T

    def _weights_shape(self) -> tuple[int, ...]:
        return (self.num_rows, self.top_k) if self.by_rank else (self.num_rows,)

    def dispatch(
        self,
        received: Received,
        x: torch.Tensor,
        scales: torch.Tensor | None = None,
        weights: torch.Tensor | None = None,
        *,
        cast: int = Cast.NONE,
        sources: torch.Tensor | None = None,
        split: bool = False,
    ) -> Hook | None:
        """Fills `received`, which was made for these arguments. A split call ends with its hook."""
        if cast:
            check_tensor("x", x, (self.num_tokens, None), self.device, (torch.bfloat16,))
        return self._queue.post_in_phases(
            self._handle.dispatch,
            self.device,
            split,
            dense(x),
            cast,
            None if scales is None else _readable_scales(scales),
            None if weights is None else self._checked_weights(weights),
            received.rows,
            received.scales,
            received.weights,
            received.experts,
            sources,
            self._zero_unused,
        )

    @_noting_refusals
    def allocate_and_dispatch(
        self,
        x: torch.Tensor,
        weights: torch.Tensor | None = None,
        scales: torch.Tensor | None = None,
        cast: int = Cast.NONE,
    ) -> Received:
        """A whole dispatch, into new buffers."""
        weighted = weights is not None
        experts = weighted and self.by_rank
        received = self.allocate_received(x, scales, cast=cast, weights=weighted, experts=experts)
        self.dispatch(received, x, scales, weights, cast=cast)
        return received

    @_noting_refusals
    def combine(
        self,
        rows: torch.Tensor,
        weights: torch.Tensor | None = None,
        biases: Sequence[torch.Tensor] = (),
        row_weights: torch.Tensor | None = None,
        *,
        topk_idx: torch.Tensor | None = None,
        out: torch.Tensor | None = None,
        split: bool = False,
    ) -> Combined:
        """Sums `rows` on their source ranks, and sends `row_weights` back to their slots.

        `topk_idx` names the experts of `weights`, if some may have moved or become -1.
        """
        check_tensor("rows", rows, (self.num_rows, None), self.device, SUMMED_TYPES)
        shape = self.num_tokens, rows.shape[1]
        if len(biases) > 2:
            raise ValueError(f"there are {len(biases)} biases, but the limit is 2")
        for bias in biases:
            check_tensor("bias", bias, shape, self.device, (rows.dtype,))
        if out is not None:
            _check_out(out, shape, rows)
        sums = rows.new_empty(shape) if out is None or out.is_neg() else out
        out_weights = None
        if row_weights is not None:
            row_weights = self._checked_row_weights(row_weights)
            out_weights = row_weights.new_empty(self.num_tokens, self.top_k)
        hook = self._queue.post_in_phases(
            self._handle.combine,
            self.device,
            split,
            dense(rows),
            _ELEMENTS[rows.dtype],
            None if weights is None else self._checked_weights(weights),
            None if topk_idx is None else dense(topk_idx.to(self.index_type)),
            dense(biases[0]) if biases else None,
            dense(biases[1]) if len(biases) == 2 else None,
            row_weights,
            sums,
            out_weights,
        )
        if out is None or sums is out:
            return Combined(sums, out_weights, hook)

        def finish() -> None:
            if hook is not None:
                hook()
            out.copy_(sums)

        if not split:
            finish()
        return Combined(out, out_weights, finish if split else None)

    def _checked_row_weights(self, weights: torch.Tensor) -> torch.Tensor:
        shape = self._weights_shape()
        check_tensor("the rows' weights", weights, shape, self.device, (torch.float32,))
        # One ordinary buffer would make a GPU copy the rows through its window as well.
        return peer_visible_copy(weights) if weights.is_cuda else dense(weights)

    def _checked_weights(self, weights: torch.Tensor) -> torch.Tensor:
        shape = self.num_tokens, self.top_k
        check_tensor("topk_weights", weights, shape, self.device, (torch.float32,))
        return dense(weights)


def _check_out(out: torch.Tensor, shape: tuple[int, int], rows: torch.Tensor) -> None:
    check_tensor("out", out, shape, rows.device, (rows.dtype,))
    if not out.is_contiguous():
        raise ValueError(f"out has strides {out.stride()}, but must be contiguous")
    if out._is_zerotensor():
        raise ValueError("out is a lazy tensor of zeros, which cannot be written to")
