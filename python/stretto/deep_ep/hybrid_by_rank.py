"""HybridEPBuffer's calls that leave the grouping by expert to the caller."""

from typing import NamedTuple, SupportsInt

import torch
from torch import Tensor

from .._heaps import empty_on
from ..ep.checks import check_tensor
from ..ep.route import Layout, Route
from .base import BufferBase, collective
from .routing_maps import indices_to_map, ranks_of_map


class ByRankHandle(NamedTuple):
    """What a combine, or a repeated dispatch, needs of a dispatch. Callers read items 3 and 4."""

    route: Route
    num_of_experts: int
    node_experts: slice
    """The experts whose probabilities come with a row."""
    num_dispatched_tokens_tensor: Tensor
    """[1] of int32: the rows that hold a token."""
    local_expert_routing_map: Tensor
    """[N, L] of bool."""


class ByRankMode(BufferBase):
    """The methods of HybridEPBuffer that move one row for each token and rank."""

    _local_experts: int
    _sms: int

    @collective
    @torch.no_grad()
    def dispatch(
        self,
        hidden: Tensor,
        scaling_factor: Tensor | None = None,
        topk_idx: Tensor | None = None,
        topk_weights: Tensor | None = None,
        num_of_experts: int | None = None,
        probs: Tensor | None = None,
        routing_map: Tensor | None = None,
        num_dispatched_tokens_tensor: Tensor | None = None,
        num_dispatched_tokens: SupportsInt | None = None,
        handle: ByRankHandle | None = None,
        num_of_tokens_per_rank: int | None = None,
    ) -> tuple[Tensor, Tensor | None, Tensor | None, ByRankHandle]:
        """Returns the rows, their probabilities for this node's experts, scales, and a handle.

        With `num_dispatched_tokens` there is room for that many rows, and the CPU does not wait.
        """
        experts = num_of_experts or self._local_experts * self._queue.size
        rows = None if num_dispatched_tokens is None else int(num_dispatched_tokens)
        if routing_map is None and topk_idx is not None:
            weights = topk_weights if probs is None else None
            routing_map, spread_weights = indices_to_map(topk_idx, weights, len(hidden), experts)
            probs = spread_weights if probs is None else probs
        if handle is None:
            if routing_map is None:
                raise ValueError("a dispatch needs a handle, routing_map or topk_idx")
            shape = len(hidden), experts
            check_tensor("routing_map", routing_map, shape, hidden.device, (torch.bool,))
            handle = self._plan_by_rank(routing_map, rows or 0)
        route = handle.route
        if rows not in (None, route.num_rows):
            raise ValueError(
                f"num_dispatched_tokens is {rows}, but there are {route.num_rows} rows"
            )
        if probs is not None:
            shape = route.num_tokens, handle.num_of_experts
            check_tensor("probs", probs, shape, route.device, (torch.float32,))
            probs = _dispatch_columns(route, probs, handle.node_experts)
        received = route.allocate_and_dispatch(hidden, None, scaling_factor)
        return received.rows, probs, received.scales, handle

    def _plan_by_rank(self, routing_map: Tensor, capacity: int) -> ByRankHandle:
        queue, experts = self._queue, routing_map.shape[1]
        if experts % queue.size != 0 or queue.size % queue.nodes != 0:
            raise ValueError(
                f"{experts} experts do not divide among {queue.size} ranks on {queue.nodes} nodes"
            )
        in_rank = routing_map.unflatten(1, (queue.size, -1)).any(2)
        ranks = ranks_of_map("routing_map", in_rank, may_wait=capacity == 0)
        route = Route(
            queue,
            ranks,
            queue.size,
            Layout.BY_RANK,
            capacity=capacity,
            sms=self._sms,
            zero_unused=True,
        )
        node = queue.rank // (queue.size // queue.nodes)
        return ByRankHandle(
            route,
            experts,
            _share(experts, queue.nodes, node),
            route.tokens_per_source.sum(0, keepdim=True, dtype=torch.int32),
            _dispatch_columns(route, routing_map, _share(experts, queue.size, queue.rank)),
        )

    @collective
    @torch.no_grad()
    def combine(
        self, hidden: Tensor, probs: Tensor | None = None, handle: ByRankHandle | None = None
    ) -> tuple[Tensor, Tensor | None]:
        """Sums the rows on their source ranks. `probs` is summed to [T, E], and not applied."""
        if not isinstance(handle, ByRankHandle):
            raise TypeError("combine needs the handle that dispatch returned")
        route, columns = handle.route, handle.node_experts
        if probs is not None:
            shape = route.num_rows, columns.stop - columns.start
            check_tensor("probs", probs, shape, route.device, (torch.float32,))
            whole = empty_on(route.device, (route.num_rows, handle.num_of_experts), probs.dtype)
            whole.zero_()[:, columns] = probs
            probs = route.combine(whole).sums
        return route.combine(hidden).sums, probs


def _share(experts: int, shares: int, index: int) -> slice:
    return slice(experts // shares * index, experts // shares * (index + 1))


def _dispatch_columns(route: Route, table: Tensor, columns: slice) -> Tensor:
    return route.allocate_and_dispatch(table).rows[:, columns].contiguous()
