"""DeepEP's second interface, as far as it concerns experts."""

from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor

from ... import _teams
from ..._heaps import peer_visible_copy
from ...ep.checks import check_routing
from ...ep.queues import queue_of
from ...ep.route import Layout, Route, round_up
from .. import base
from ..base import Bias, BufferBase, Event, Rows
from ..utils import EventHandle, EventOverlap
from .ep_handle import EPHandle

__all__ = ["EPHandle", "ElasticBuffer"]

# The library's own default. One card cannot show what other links need.
_USUAL_SMS = 16


class ElasticBuffer(BufferBase):
    """Dispatch and combine on a process group of any backend. Making one is collective.

    The order of rows is always deterministic, and padding is always zero. The library sizes its
    memory and chooses its links, so the arguments that size or tune those change nothing.
    """

    def __init__(
        self,
        group: dist.ProcessGroup,
        num_bytes: int | None = None,
        num_cpu_bytes: int = 0,
        num_max_tokens_per_rank: int = 0,
        hidden: int = 0,
        num_topk: int = 0,
        use_fp8_dispatch: bool = False,
        deterministic: bool = False,
        allow_hybrid_mode: bool = True,
        allow_multiple_reduction: bool = True,
        prefer_overlap_with_compute: bool = True,
        sl_idx: int = 3,
        num_allocated_qps: int = 0,
        num_cpu_timeout_secs: int | None = None,
        num_gpu_timeout_secs: int | None = None,
        explicitly_destroy: bool = False,
    ) -> None:
        base.refuse(num_cpu_bytes=num_cpu_bytes != 0)
        self._cpu_timeout, self._gpu_timeout = num_cpu_timeout_secs or 0, num_gpu_timeout_secs or 0
        if min(self._cpu_timeout, self._gpu_timeout) < 0:
            raise ValueError("num_cpu_timeout_secs and num_gpu_timeout_secs must not be negative")
        self._device: torch.device | None = None
        group = _teams.resolve(group)
        super().__init__(group, queue_of(group), explicitly_destroy)
        self.rank_idx = self.scaleup_rank_idx = self._queue.rank
        self.num_ranks = self.num_scaleup_ranks = self._queue.size
        self.scaleout_rank_idx, self.num_scaleout_ranks = 0, 1
        self.num_rdma_ranks, self.num_nvlink_ranks = self.get_physical_domain_size()
        self.num_bytes = num_bytes or self.get_buffer_size_hint(
            group, num_max_tokens_per_rank, hidden, num_topk, use_fp8_dispatch
        )
        self.num_max_tokens_per_rank = num_max_tokens_per_rank
        self.deterministic = deterministic
        self.allow_hybrid_mode = allow_hybrid_mode
        self.allow_multiple_reduction = allow_multiple_reduction
        self.prefer_overlap_with_compute = prefer_overlap_with_compute
        self.num_allocated_qps = num_allocated_qps or 1

    @staticmethod
    def get_buffer_size_hint(
        group: dist.ProcessGroup,
        num_max_tokens_per_rank: int,
        hidden: int,
        num_topk: int = 0,
        use_fp8_dispatch: bool = False,
        allow_hybrid_mode: bool = True,
        allow_multiple_reduction: bool = True,
    ) -> int:
        """The most bytes of rows that a rank receives. Callers make a new buffer as this grows."""
        row_bytes = hidden * (1 if use_fp8_dispatch else 2) + 8 * num_topk
        return dist.get_world_size(group) * num_max_tokens_per_rank * row_bytes

    @staticmethod
    def capture() -> EventHandle:
        return EventHandle()

    @base.collective
    def barrier(
        self, use_comm_stream: bool = True, with_cpu_sync: bool = False, sequential: bool = True
    ) -> None:
        """Holds the current stream until all ranks have come, or the CPU if it dispatched last."""
        device = self._device or torch.device("cuda" if torch.cuda.is_available() else "cpu")
        syncs = with_cpu_sync and device.type == "cuda"
        if syncs:
            torch.cuda.synchronize(device)
        # A plan needs every rank's counts.
        no_tokens = torch.empty(0, 1, dtype=torch.int32, device=device)
        route = self._route(no_tokens, self.num_ranks, Layout.BY_RANK, capacity=1, max_tokens=1)
        if syncs:
            route.fresh_report()

    def _route(self, topk_idx: Tensor, num_experts: int, layout: Layout, **options: Any) -> Route:
        self._device = topk_idx.device
        return Route(
            self._queue,
            topk_idx,
            num_experts,
            layout,
            timeout=self._gpu_timeout if topk_idx.is_cuda else self._cpu_timeout,
            wait_timeout=self._cpu_timeout,
            **options,
        )

    def get_physical_domain_size(self) -> tuple[int, int]:
        """The nodes, and the ranks on each if they are alike."""
        return self._queue.nodes, self._queue.size // self._queue.nodes

    def get_logical_domain_size(self) -> tuple[int, int]:
        """One domain of all ranks, since a handle counts tokens for each of them."""
        return 1, self._queue.size

    def get_theoretical_num_sms(
        self, num_experts: int, num_topk: int, *link_model: float, **named_link_model: float
    ) -> int:
        """The budget of a call that names none. It is fixed, and follows no model of the links."""
        return _USUAL_SMS

    def get_theoretical_num_qps(self, num_sms: int) -> int:
        return 1

    @base.collective
    def dispatch(
        self,
        x: Rows,
        topk_idx: Tensor | None = None,
        topk_weights: Tensor | None = None,
        cumulative_local_expert_recv_stats: Tensor | None = None,
        num_experts: int | None = None,
        num_max_tokens_per_rank: int | None = None,
        expert_alignment: int | None = None,
        num_sms: int = 0,
        num_qps: int = 0,
        previous_event: Event = None,
        previous_event_before_epilogue: EventHandle | None = None,
        async_with_compute_stream: bool = False,
        allocate_on_comm_stream: bool = False,
        handle: EPHandle | None = None,
        do_handle_copy: bool = True,
        do_cpu_sync: bool | None = None,
        do_expand: bool = False,
        do_zero_padding: bool = False,
        use_tma_aligned_col_major_sf: bool = False,
    ) -> tuple[Rows, Tensor | None, Tensor | None, EPHandle, EventOverlap]:
        """Returns the rows, their local experts (unless expanded) and weights, and a handle."""
        rows, scales = base.split_scales(x)
        totals = cumulative_local_expert_recv_stats
        with self._overlapped(rows, previous_event, async_with_compute_stream) as (event, shared):
            is_first = handle is None
            if handle is None:
                if topk_idx is None or num_experts is None:
                    raise ValueError("a dispatch needs a handle, or topk_idx and num_experts")
                base.check_totals(totals, num_experts // self.num_ranks, rows.device)
                handle = self._plan(
                    topk_idx.clone() if do_handle_copy else topk_idx,
                    num_experts,
                    num_max_tokens_per_rank or self.num_max_tokens_per_rank,
                    1 if expert_alignment is None else expert_alignment,
                    num_sms or _USUAL_SMS,
                    do_expand,
                    exact=do_cpu_sync is None or bool(do_cpu_sync),
                )
            elif topk_idx is not None or do_cpu_sync:
                raise ValueError("a dispatch on a handle takes neither topk_idx nor do_cpu_sync")
            else:
                base.check_totals(totals, handle.num_experts // self.num_ranks, rows.device)
                _require_same(
                    handle,
                    num_experts=num_experts,
                    expert_alignment=expert_alignment,
                    do_expand=do_expand or None,
                )
            route = handle.route
            received = route.allocate_received(
                rows,
                scales,
                weights=topk_weights is not None,
                experts=route.by_rank or is_first,
                column_major_scales=use_tma_aligned_col_major_sf,
            )
            # There is no separate copy-out, so the whole call waits.
            if previous_event_before_epilogue is not None:
                previous_event_before_epilogue.current_stream_wait()
            sources = handle.sources if is_first else None
            route.dispatch(received, rows, scales, topk_weights, sources=sources)
            if is_first and handle.do_expand:
                handle.slots, received = received.experts, received._replace(experts=None)
            if totals is not None:
                totals += route.rows_per_expert
            shared += rows, scales, topk_idx, topk_weights, totals, route.expert_offsets, *received
            shared += (value for value in vars(handle).values() if isinstance(value, Tensor))
        return base.join_scales(received), received.experts, received.weights, handle, event

    def _plan(
        self,
        topk_idx: Tensor,
        num_experts: int,
        most_tokens: int,
        alignment: int,
        sms: int,
        expand: bool,
        *,
        exact: bool,
    ) -> EPHandle:
        check_routing(topk_idx, num_experts, self.num_ranks)
        base.check_alignment(alignment)
        if not exact and most_tokens == 0:
            raise ValueError("do_cpu_sync=False needs num_max_tokens_per_rank")
        if 0 < most_tokens < len(topk_idx):
            raise ValueError(
                f"there are {len(topk_idx)} tokens, but num_max_tokens_per_rank is {most_tokens}"
            )
        capacity = self.num_ranks * most_tokens
        if expand:
            local_experts = num_experts // self.num_ranks
            rows = capacity * min(topk_idx.shape[1], local_experts)
            capacity = round_up(rows + (alignment - 1) * local_experts, alignment)
        route = self._route(
            topk_idx,
            num_experts,
            Layout.BY_EXPERT if expand else Layout.BY_RANK,
            alignment=alignment if expand else 1,
            capacity=0 if exact else capacity,
            # Ranks must agree on it, and Megatron-LM gives each rank's own count.
            max_tokens=0 if exact else most_tokens,
            sms=sms,
        )
        counts = route.rows_per_expert
        if expand:
            ends = (route.expert_offsets[:-1] + counts).int()
        else:
            padded = counts if alignment == 1 else counts + -counts % alignment
            ends = padded.cumsum(0, dtype=torch.int32)
        from_lower_ranks = route.tokens_per_source.cumsum(0, dtype=torch.int32)
        return EPHandle(
            route,
            expand,
            num_experts,
            alignment,
            most_tokens,
            sms,
            topk_idx,
            base.padded_counts(route, alignment) if exact else [],
            from_lower_ranks,
            ends,
            counts,
            route.allocate_sources(),
        )

    @base.collective
    def combine(
        self,
        x: Tensor,
        handle: EPHandle,
        topk_weights: Tensor | None = None,
        bias: Bias = None,
        num_sms: int = 0,
        num_qps: int = 0,
        previous_event: Event = None,
        previous_event_before_epilogue: EventHandle | None = None,
        async_with_compute_stream: bool = False,
        allocate_on_comm_stream: bool = False,
    ) -> tuple[Tensor, Tensor | None, EventOverlap]:
        """Sums the rows on their source ranks. `topk_weights` is sent back, and not applied."""
        route, biases = handle.route, base.biases_of(bias)
        with self._overlapped(x, previous_event, async_with_compute_stream) as (event, shared):
            shared += x, topk_weights, *biases
            if previous_event_before_epilogue is not None:
                previous_event_before_epilogue.current_stream_wait()
            rows = x
            if handle.do_expand and not self.allow_multiple_reduction:
                # Each rank's sum then stays in float32, and only the token's is rounded.
                rows = peer_visible_copy(x, torch.float32)
                biases = [each.float() for each in biases]
            out, weights, _ = route.combine(rows, None, biases, topk_weights)
            out = out.to(x.dtype)
            shared += out, weights
        return out, weights, event


def _require_same(handle: EPHandle, **arguments: int | None) -> None:
    for name, value in arguments.items():
        if value not in (None, getattr(handle, name)):
            raise ValueError(f"{name} is {value}, but the handle's is {getattr(handle, name)}")
