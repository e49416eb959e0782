"""Buffer's normal mode: one row for each token and rank."""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.utils.weak import WeakIdKeyDictionary

from ..ep.checks import check_routing, dense
from ..ep.route import Layout, Route
from . import base
from .base import Bias, BufferBase, Event, Rows
from .config import Config
from .utils import EventOverlap

# A dispatch may be given a layout without the topk_idx that it was made from.
_routing_of_layout = WeakIdKeyDictionary()


class Handle(NamedTuple):
    """What a combine, or a repeated dispatch, needs of a dispatch."""

    route: Route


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
        queue = self._queue
        check_routing(topk_idx, num_experts, queue.size)
        with self._overlapped(topk_idx, previous_event, async_finish) as (event, shared):
            per_rank, per_node, per_expert = (
                topk_idx.new_empty(length, dtype=torch.int32)
                for length in (queue.size, queue.nodes, num_experts)
            )
            in_rank = topk_idx.new_empty(topk_idx.shape[0], queue.size, dtype=torch.bool)
            queue.post(
                queue.team.count,
                topk_idx.device,
                topk_idx=dense(topk_idx),
                num_experts=num_experts,
                tokens_per_rank=per_rank,
                tokens_per_node=per_node,
                tokens_per_expert=per_expert,
                token_in_rank=in_rank,
            )
            shared += topk_idx, per_rank, per_node, per_expert, in_rank
        _routing_of_layout[in_rank] = topk_idx
        return per_rank, per_node if queue.nodes > 1 else None, per_expert, in_rank, event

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
        base.check_alignment(expert_alignment)
        sms = self.num_sms if config is None else config.num_sms
        with self._overlapped(rows, previous_event, async_finish) as (event, shared):
            if handle is None:
                routing, num_experts = _routing(topk_idx, is_token_in_rank, num_tokens_per_expert)
                shared.append(routing)
                route = Route(
                    self._queue,
                    routing,
                    num_experts,
                    Layout.BY_RANK,
                    capacity=num_worst_tokens,
                    sms=sms,
                )
            else:
                route = handle.route
                base.require_sms(route, 0 if config is None else sms)
            received = route.allocate_received(
                rows, scales, weights=topk_weights is not None, experts=topk_idx is not None
            )
            route.dispatch(received, rows, scales, topk_weights)
            shared += rows, scales, topk_weights, *received
        if handle is not None:
            return base.join_scales(received), None, None, None, None, event
        counts = [] if num_worst_tokens else base.padded_counts(route, expert_alignment)
        return (
            base.join_scales(received),
            received.experts,
            received.weights,
            counts,
            Handle(route),
            event,
        )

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
        """Sums the rows on their source ranks. `topk_weights` is sent back, and not applied."""
        route, biases = handle.route, base.biases_of(bias)
        base.require_sms(route, 0 if config is None else config.num_sms)
        with self._overlapped(x, previous_event, async_finish) as (event, shared):
            out, weights = base.sum_at_source(route, x, biases, topk_weights)
            shared += x, topk_weights, *biases, out, weights
        return out, weights, event


def _routing(
    topk_idx: Tensor | None, is_token_in_rank: Tensor | None, per_expert: Tensor | None
) -> tuple[Tensor, int]:
    if topk_idx is None and is_token_in_rank is not None:
        topk_idx = _routing_of_layout.get(is_token_in_rank)
    if topk_idx is None or per_expert is None:
        raise ValueError(
            "a dispatch needs a handle, or num_tokens_per_expert with topk_idx or with the "
            "is_token_in_rank that get_dispatch_layout returned"
        )
    return topk_idx, per_expert.shape[0]
