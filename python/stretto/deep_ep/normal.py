"""Buffer's normal mode: one row for each token and rank."""

from dataclasses import dataclass

import torch
from torch import Tensor

from .._heaps import peer_visible_copy
from ..ep.checks import check_routing, check_tensor, dense, require
from ..ep.route import Layout, Route, round_up
from . import base
from .base import Bias, BufferBase, Event, Rows
from .config import Config
from .routing_maps import empty_map, note_origin, origin_of, ranks_of_map
from .utils import EventOverlap


@dataclass(eq=False)
class Handle:
    """What a combine, or a repeated dispatch, needs of a dispatch."""

    route: Route

    def __getitem__(self, index: int) -> Tensor:
        """Item -4 counts the tokens from ranks 0 to r, as does this rank's column of item 0.

        DeepEP has the former between nodes, and the latter inside one.
        """
        if index not in (0, -4):
            raise IndexError(f"a handle has items 0 and -4: item {index} describes DeepEP's queues")
        from_lower_ranks = self.route.tokens_per_source.cumsum(0, dtype=torch.int32)
        if index == -4:
            return from_lower_ranks
        matrix = from_lower_ranks.new_zeros(len(from_lower_ranks), len(from_lower_ranks))
        matrix[:, self.route.team.rank] = from_lower_ranks
        return matrix


class NormalMode(BufferBase):
    """The normal-mode methods of Buffer."""

    num_sms: int

    def get_dispatch_layout(
        self,
        topk_idx: Tensor,
        num_experts: int,
        previous_event: Event = None,
        async_finish: bool = False,
        allocate_on_comm_stream: bool = False,
    ) -> tuple[Tensor, Tensor | None, Tensor, Tensor, EventOverlap]:
        """Counts this rank's tokens by rank, by node (None on one node) and by expert. Local."""
        check_routing(topk_idx, num_experts, self._queue.size)
        with self._overlapped(topk_idx, previous_event, async_finish) as (event, shared):
            per_rank, per_node, per_expert, in_rank = self._count(topk_idx, num_experts)
            shared += topk_idx, per_rank, per_node, per_expert, in_rank
        note_origin(in_rank, topk_idx)
        return per_rank, per_node if self._queue.nodes > 1 else None, per_expert, in_rank, event

    def _count(self, topk_idx: Tensor, num_experts: int) -> tuple[Tensor, ...]:
        queue = self._queue
        lengths = queue.size, queue.nodes, num_experts
        counts = [topk_idx.new_empty(length, dtype=torch.int32) for length in lengths]
        in_rank = empty_map(topk_idx, queue.size)
        queue.post(
            queue.team.count, topk_idx.device, dense(topk_idx), num_experts, *counts, in_rank
        )
        return *counts, in_rank

    @base.collective
    def dispatch(
        self,
        x: Rows,
        handle: Handle | None = None,
        num_tokens_per_rank: Tensor | None = None,
        num_tokens_per_rdma_rank: Tensor | None = None,
        is_token_in_rank: Tensor | None = None,
        num_tokens_per_expert: Tensor | None = None,
        topk_idx: Tensor | None = None,
        topk_weights: Tensor | None = None,
        expert_alignment: int = 1,
        num_worst_tokens: int = 0,
        config: Config | None = None,
        previous_event: Event = None,
        async_finish: bool = False,
        allocate_on_comm_stream: bool = False,
    ) -> tuple[Rows, Tensor | None, Tensor | None, list[int] | None, Handle | None, EventOverlap]:
        """Returns the rows, their local experts and weights, the experts' counts, and a handle.

        With `handle`, the rows go the same way again, and only they and the event are returned.
        """
        rows, scales = base.split_scales(x)
        if handle is not None and (topk_idx is not None or topk_weights is not None):
            raise ValueError(
                "a dispatch takes a handle, or topk_idx and topk_weights, but not both"
            )
        if topk_weights is not None and topk_idx is None:
            raise ValueError("topk_weights needs topk_idx")
        base.check_alignment(expert_alignment)
        with self._overlapped(rows, previous_event, async_finish) as (event, shared):
            if handle is None:
                if num_tokens_per_expert is None:
                    raise ValueError("a dispatch needs a handle, or num_tokens_per_expert")
                route = self._plan(
                    topk_idx,
                    is_token_in_rank,
                    len(num_tokens_per_expert),
                    num_worst_tokens,
                    self.num_sms if config is None else config.num_sms,
                )
                shared += topk_idx, is_token_in_rank, num_tokens_per_expert, route.tokens_per_source
            else:
                route = handle.route
            received = route.allocate_received(
                rows, scales, weights=topk_weights is not None, experts=topk_idx is not None
            )
            route.dispatch(received, rows, scales, topk_weights)
            shared += rows, scales, topk_weights, *received
            if handle is not None or num_worst_tokens:
                counts = []
            elif topk_idx is None:
                assert num_tokens_per_expert is not None
                counts = self._sum_counts(num_tokens_per_expert)
            else:
                counts = route.report().rows_per_expert
        if handle is not None:
            return base.join_scales(received), None, None, None, None, event
        return (
            base.join_scales(received),
            received.experts,
            received.weights,
            [round_up(count, expert_alignment) for count in counts],
            Handle(route),
            event,
        )

    def _plan(
        self, topk_idx: Tensor | None, in_rank: Tensor | None, experts: int, capacity: int, sms: int
    ) -> Route:
        ranks, name = self._queue.size, "is_token_in_rank"
        if topk_idx is None:
            if in_rank is None:
                raise ValueError(f"a dispatch needs a handle, topk_idx or {name}")
            check_tensor(name, in_rank, (None, ranks), None, (torch.bool,))
            topk_idx, experts = ranks_of_map(name, in_rank, may_wait=capacity == 0), ranks
        elif in_rank is not None and origin_of(in_rank) is not topk_idx:
            check_routing(topk_idx, experts, ranks)
            check_tensor(name, in_rank, (len(topk_idx), ranks), topk_idx.device, (torch.bool,))
            agrees = in_rank == self._count(topk_idx, experts)[-1]
            require(agrees, f"{name} names other ranks than topk_idx does", may_wait=capacity == 0)
        return Route(self._queue, topk_idx, experts, Layout.BY_RANK, capacity=capacity, sms=sms)

    def _sum_counts(self, per_expert: Tensor) -> list[int]:
        """Each local expert's tokens from all ranks, where no topk_idx tells them."""
        ranks = self._queue.size
        owners = torch.arange(ranks, device=per_expert.device)[:, None]
        check_routing(owners, len(per_expert), ranks)
        # A masked rank sends no row.
        route = Route(self._queue, owners, ranks, Layout.BY_RANK, capacity=ranks, zero_unused=True)
        arrived = route.allocate_and_dispatch(per_expert.reshape(ranks, -1).int())
        return arrived.rows.sum(0).tolist()

    @base.collective
    def combine(
        self,
        x: Tensor,
        handle: Handle,
        topk_weights: Tensor | None = None,
        bias: Bias = None,
        config: Config | None = None,
        previous_event: Event = None,
        async_finish: bool = False,
        allocate_on_comm_stream: bool = False,
    ) -> tuple[Tensor, Tensor | None, EventOverlap]:
        """Sums the rows on their source ranks. `topk_weights` is summed too, and not applied."""
        route, biases, weights = handle.route, base.biases_of(bias), None
        if topk_weights is not None:
            shape = route.num_rows, None
            check_tensor("topk_weights", topk_weights, shape, route.device, (torch.float32,))
        with self._overlapped(x, previous_event, async_finish) as (event, shared):
            out = route.combine(x, biases=biases).sums
            if topk_weights is not None:
                weights = route.combine(peer_visible_copy(topk_weights)).sums
            shared += x, topk_weights, *biases, out, weights
        return out, weights, event
