"""HybridEP's interface: rows arrive grouped by expert, and routing may be a map."""

from dataclasses import dataclass
from types import SimpleNamespace
from typing import NamedTuple, SupportsInt

import torch
import torch.distributed as dist
from torch import Tensor
from torch.nn import functional

from .. import _teams
from .._heaps import empty_on
from ..ep.checks import check_tensor
from ..ep.queues import queue_of
from ..ep.route import Layout, Route
from . import base
from .hybrid_by_rank import ByRankMode
from .routing_maps import MOST_SLOTS, experts_of_map, indices_to_map, spread

__all__ = ["HybridEPBuffer", "indices_to_map"]


@dataclass
class BufferConfig:
    """The sizes that callers compare with their needs. They limit nothing."""

    hidden_dim: int
    max_num_of_tokens_per_rank: int
    num_of_experts_per_rank: int


class HybridHandle(NamedTuple):
    """What a combine, or a repeated dispatch, needs of a dispatch. Callers read its last item."""

    route: Route
    topk_idx: Tensor
    """[T, K]. The route takes a token as several if K is over 32."""
    num_of_experts: int
    pad_multiple: int
    has_probs: bool
    tokens_per_expert: Tensor
    overflow_flag: Tensor
    """[1] of int32: whether rows for this rank were dropped."""


class HybridEPBuffer(ByRankMode):
    """Dispatch and combine on a process group of any backend. Making one is collective.

    Ranks may differ in their numbers of tokens. Each call uses the smaller of the two SM budgets
    for dispatch and combine, and the other arguments that tune HybridEP change nothing.
    """

    def __init__(
        self,
        group: dist.ProcessGroup,
        hidden_dim: int,
        max_num_of_tokens_per_rank: int,
        num_local_experts: int,
        use_fp8: bool = False,
        num_sms_dispatch_api: int | None = None,
        num_sms_combine_api: int | None = None,
        num_sms_preprocessing_api: int | None = None,
        num_blocks_permute: int | None = None,
        num_blocks_unpermute: int | None = None,
        load_cached_kernels: bool = False,
        use_shared_buffer: bool = True,
        enable_custom_allgather: bool = False,
    ) -> None:
        group = _teams.resolve(group)
        super().__init__(group, queue_of(group), explicitly_destroy=False)
        self.rank, self.group_size = self._queue.rank, self._queue.size
        self.use_fp8 = use_fp8
        self._config = BufferConfig(hidden_dim, max_num_of_tokens_per_rank, num_local_experts)
        self.configurer = SimpleNamespace(buffer_config=self._config)
        self._local_experts = num_local_experts
        self._sms = min(filter(None, (num_sms_dispatch_api, num_sms_combine_api)), default=0)

    @base.collective
    @torch.no_grad()
    def dispatch_with_permute(
        self,
        *,
        hidden: Tensor,
        topk_idx: Tensor | None = None,
        topk_weights: Tensor | None = None,
        num_of_experts_per_rank: int | None = None,
        num_of_experts: int | None = None,
        use_fp8: bool | None = None,
        routing_map: Tensor | None = None,
        probs: Tensor | None = None,
        scaling_factor: Tensor | None = None,
        num_permuted_tokens: SupportsInt | None = None,
        pad_multiple: int | None = None,
        num_of_tokens_per_rank: int | None = None,
        handle: HybridHandle | None = None,
        non_blocking: bool = False,
        fuse_permute_dispatch: bool = False,
    ) -> tuple[Tensor, Tensor | None, Tensor | None, Tensor, HybridHandle]:
        """Returns the rows, their probabilities and scales, each expert's count, and a handle.

        Counts include the padding. Rows past `num_permuted_tokens` are dropped.
        """
        rows = None if num_permuted_tokens is None else int(num_permuted_tokens)
        if handle is None:
            if non_blocking and rows is None:
                raise ValueError("non_blocking needs num_permuted_tokens")
            local_experts = num_of_experts_per_rank or self._local_experts
            experts = num_of_experts or local_experts * self.group_size
            if routing_map is not None:
                shape = len(hidden), experts
                check_tensor("routing_map", routing_map, shape, hidden.device, (torch.bool,))
                topk_idx = experts_of_map(routing_map, may_wait=not non_blocking)
                topk_weights = None
            elif topk_idx is None:
                raise ValueError("a dispatch needs a handle, routing_map or topk_idx")
            has_probs = probs is not None or topk_weights is not None
            sizes = experts, pad_multiple or 1, rows or 0
            handle = self._plan(topk_idx, *sizes, has_probs, non_blocking)
        route, (tokens, slots) = handle.route, handle.topk_idx.shape
        _require_padding(handle, pad_multiple)
        if rows not in (None, route.num_rows):
            raise ValueError(f"num_permuted_tokens is {rows}, but there are {route.num_rows} rows")
        if probs is not None:
            check_tensor("probs", probs, (tokens, handle.num_of_experts), route.device)
            topk_weights = probs.gather(1, handle.topk_idx.clamp(min=0).long())
        if slots > MOST_SLOTS:
            hidden = hidden.repeat_interleave(_parts_of(slots), 0)
            if scaling_factor is not None:
                scaling_factor = scaling_factor.repeat_interleave(_parts_of(slots), 0)
            if topk_weights is not None:
                check_tensor("topk_weights", topk_weights, (tokens, slots), route.device)
                topk_weights = _in_parts(topk_weights)
        received = route.allocate_and_dispatch(hidden, topk_weights, scaling_factor)
        config = self._config
        config.max_num_of_tokens_per_rank = max(config.max_num_of_tokens_per_rank, tokens)
        return received.rows, received.weights, received.scales, handle.tokens_per_expert, handle

    def _plan(
        self,
        topk_idx: Tensor,
        experts: int,
        alignment: int,
        capacity: int,
        has_probs: bool,
        non_blocking: bool,
    ) -> HybridHandle:
        check_tensor("topk_idx", topk_idx, (None, None), None)
        topk_idx = topk_idx.to(torch.int32 if topk_idx.dtype == torch.int16 else None, copy=True)
        route = Route(
            self._queue,
            _in_parts(topk_idx) if topk_idx.shape[1] > MOST_SLOTS else topk_idx,
            experts,
            Layout.BY_EXPERT,
            alignment=alignment,
            capacity=capacity,
            sms=self._sms,
            # An exact plan drops nothing, but ranks must agree on this.
            may_drop=True,
        )
        offsets = route.expert_offsets
        if capacity == 0 and not non_blocking:
            overflow = offsets.new_zeros(1, dtype=torch.int32)
            counts = torch.tensor(base.padded_counts(route, alignment), device="cpu")
        else:
            overflow = (offsets[-1:] > route.num_rows).int()
            counts = offsets.clamp(max=route.num_rows).diff()
            counts = counts if non_blocking else counts.cpu()
        return HybridHandle(route, topk_idx, experts, alignment, has_probs, counts, overflow)

    @base.collective
    @torch.no_grad()
    def combine_with_unpermute(
        self,
        *,
        hidden: Tensor,
        probs: Tensor | None = None,
        handle: HybridHandle,
        pad_multiple: int | None = None,
        fuse_unpermute_combine: bool = False,
    ) -> tuple[Tensor, Tensor | None]:
        """Sums the rows on their source ranks. `probs` is sent back as [T, E], and not applied."""
        _require_padding(handle, pad_multiple)
        route = handle.route
        # torchtitan gives None for the probs of no rows, and still needs its own tokens' probs.
        # That rank cannot tell whether the others give any, so they always travel.
        returns_probs = probs is not None or route.num_rows == 0
        if probs is None and handle.has_probs:
            probs = empty_on(route.device, (route.num_rows,), torch.float32).zero_()
        sums, weights, _ = route.combine(hidden, row_weights=probs)
        tokens, slots = handle.topk_idx.shape
        if slots > MOST_SLOTS:
            sums = sums.unflatten(0, (tokens, _parts_of(slots))).sum(1)
        if weights is None or not returns_probs:
            return sums, None
        weights = weights.view(tokens, _parts_of(slots) * route.top_k)[:, :slots]
        return sums, spread(weights, handle.topk_idx, handle.num_of_experts)


def _parts_of(slots: int) -> int:
    return -(-slots // MOST_SLOTS)


def _in_parts(slots: Tensor) -> Tensor:
    """[T, K] as [T * parts, 32], filled up with -1."""
    return functional.pad(slots, (0, -slots.shape[1] % MOST_SLOTS), value=-1).reshape(
        -1, MOST_SLOTS
    )


def _require_padding(handle: HybridHandle, pad_multiple: int | None) -> None:
    if pad_multiple and pad_multiple != handle.pad_multiple:
        raise ValueError(
            f"pad_multiple is {pad_multiple}, but the handle's is {handle.pad_multiple}"
        )
