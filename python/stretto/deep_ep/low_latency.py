"""Buffer's low-latency mode: a slab of rows for each expert, and no wait on the CPU."""

from dataclasses import dataclass

import torch
from torch import Tensor

from ..ep.checks import check_routing, check_tensor, require
from ..ep.queues import Hook
from ..ep.route import Cast, Layout, Route
from ..memory import empty
from . import nvfp4
from .base import BufferBase, Rows, check_totals, collective, refuse
from .utils import EventOverlap


@dataclass
class LowLatencyHandle:
    """What a low-latency combine needs of its dispatch."""

    route: Route
    shape: tuple[int, int, int]
    sources: Tensor
    combine_buffer: Tensor | None = None

    def __getitem__(self, index: int) -> Tensor | int:
        """DeepEP's tuple: the source tokens, the ranges, the most tokens, hidden, and E."""
        (slabs, rows, hidden), ranks = self.shape, self.route.team.size
        index = range(5)[index]
        if index >= 2:
            return (rows // ranks, hidden, slabs * ranks)[index - 2]
        sources = self.sources.view(slabs, rows, 2)
        return sources[..., 1].contiguous() if index == 0 else self._ranges(sources[..., 0])

    def _ranges(self, source_ranks: Tensor) -> Tensor:
        """[L, R] of int64: the first row from each rank in the high half, and the count below."""
        (slabs, rows), ranks = source_ranks.shape, self.route.team.size
        numbers = torch.arange(max(rows, ranks + 1), dtype=torch.int32, device=self.route.device)
        rising = source_ranks.where(numbers[:rows] < self.route.rows_per_expert[:, None], ranks)
        starts = torch.searchsorted(rising.contiguous(), numbers[: ranks + 1].repeat(slabs, 1))
        return starts[:, :-1] << 32 | starts.diff()


class LowLatencyMode(BufferBase):
    """The low-latency methods of Buffer."""

    @staticmethod
    def get_low_latency_rdma_size_hint(
        num_max_dispatch_tokens_per_rank: int, hidden: int, num_ranks: int, num_experts: int
    ) -> int:
        """Zero: the library sizes its own memory."""
        return 0

    def clean_low_latency_buffer(
        self, num_max_dispatch_tokens_per_rank: int, hidden: int, num_experts: int
    ) -> None:
        """Does nothing, since calls of the two modes may follow each other freely."""

    @collective
    def low_latency_dispatch(
        self,
        x: Tensor,
        topk_idx: Tensor,
        num_max_dispatch_tokens_per_rank: int,
        num_experts: int,
        cumulative_local_expert_recv_stats: Tensor | None = None,
        dispatch_wait_recv_cost_stats: Tensor | None = None,
        use_fp8: bool = True,
        round_scale: bool = False,
        use_ue8m0: bool = False,
        async_finish: bool = False,
        return_recv_hook: bool = False,
        use_nvfp4: bool = False,
        x_global_scale: Tensor | None = None,
    ) -> tuple[Rows, Tensor, LowLatencyHandle, EventOverlap, Hook | None]:
        """Returns [L, R * most tokens, hidden] rows, how many each expert has, and a handle."""
        refuse(dispatch_wait_recv_cost_stats=dispatch_wait_recv_cost_stats)
        _check_finish(async_finish, return_recv_hook)
        cast = _cast(use_fp8, round_scale, use_ue8m0)
        queue, most = self._queue, num_max_dispatch_tokens_per_rank
        check_routing(topk_idx, num_experts, queue.size)
        dtypes = (torch.bfloat16,) if use_fp8 or use_nvfp4 else None
        check_tensor("x", x, (topk_idx.shape[0], None), topk_idx.device, dtypes)
        shape = num_experts // queue.size, queue.size * most, x.shape[1]
        totals = cumulative_local_expert_recv_stats
        check_totals(totals, shape[0], x.device)
        if most < 1:
            raise ValueError(f"num_max_dispatch_tokens_per_rank is {most}, but must be positive")
        scales = None
        if use_nvfp4:
            x, scales = nvfp4.quantise(x.detach(), _global_scale(x_global_scale, x, use_fp8))

        capacity = shape[0] * shape[1]
        route = Route(
            queue,
            topk_idx,
            num_experts,
            Layout.SLABS,
            capacity=capacity,
            max_tokens=most,
            deferred=return_recv_hook,
        )
        received = route.allocate_received(x, scales, cast=cast, column_major_scales=True)
        handle = LowLatencyHandle(route, shape, route.allocate_sources())
        slabs, items = received.rows.unflatten(0, shape[:2]), received.scales
        rows: Rows = slabs if items is None else (slabs, items)
        tiles = None
        if use_nvfp4 and items is not None:
            tiles = nvfp4.empty_tiles(items)
            rows = nvfp4.as_returned(slabs, tiles)

        def finish() -> None:
            if receive is not None:
                receive()
            if tiles is not None and items is not None:
                nvfp4.swizzle(items, tiles)
            if totals is not None:
                totals.add_(route.rows_per_expert)

        with self._overlapped(x, None, async_finish) as (event, _):
            receive = route.dispatch(
                received, x, scales, cast=cast, sources=handle.sources, split=return_recv_hook
            )
            if not return_recv_hook:
                finish()
        # Recording streams instead would keep a graph from reusing this memory for its next layer.
        event.extra_tensors = (x, scales, received, rows, handle) if async_finish else None
        return rows, route.rows_per_expert, handle, event, finish if return_recv_hook else None

    def get_next_low_latency_combine_buffer(self, handle: LowLatencyHandle) -> Tensor:
        """Peer-visible BF16 rows for the experts to fill, which `zero_copy` then combines."""
        if handle.combine_buffer is None:
            device = handle.route.device
            handle.combine_buffer = empty(handle.shape, dtype=torch.bfloat16, device=device)
        return handle.combine_buffer

    @collective
    def low_latency_combine(
        self,
        x: Tensor,
        topk_idx: Tensor,
        topk_weights: Tensor,
        handle: LowLatencyHandle,
        use_logfmt: bool = False,
        zero_copy: bool = False,
        async_finish: bool = False,
        return_recv_hook: bool = False,
        out: Tensor | None = None,
        combine_wait_recv_cost_stats: Tensor | None = None,
    ) -> tuple[Tensor, EventOverlap, Hook | None]:
        """Sums the rows on their source ranks, scaled by `topk_weights`."""
        refuse(combine_wait_recv_cost_stats=combine_wait_recv_cost_stats)
        _check_finish(async_finish, return_recv_hook)
        route = handle.route
        if zero_copy:
            if handle.combine_buffer is None:
                raise ValueError("zero_copy needs get_next_low_latency_combine_buffer to be filled")
            x = handle.combine_buffer
        check_tensor("x", x, (*handle.shape[:2], None), route.device)
        for name, slots in (("topk_idx", topk_idx), ("topk_weights", topk_weights)):
            check_tensor(name, slots, (route.num_tokens, route.top_k), route.device)
        rows = x.flatten(0, 1)
        out = rows.new_empty(route.num_tokens, rows.shape[1]) if out is None else out
        with self._overlapped(x, None, async_finish) as (event, _):
            hook = route.combine(
                rows, topk_weights, topk_idx=topk_idx, out=out, split=return_recv_hook
            ).hook
        event.extra_tensors = (rows, topk_idx, topk_weights, out) if async_finish else None
        return out, event, hook


def _check_finish(async_finish: bool, return_recv_hook: bool) -> None:
    if async_finish and return_recv_hook:
        raise ValueError("async_finish and return_recv_hook exclude each other")


def _global_scale(scale: Tensor | None, x: Tensor, use_fp8: bool) -> Tensor:
    if use_fp8 or scale is None:
        raise ValueError("use_nvfp4 needs x_global_scale, and use_fp8=False")
    scales = scale.flatten()
    check_tensor("x_global_scale", scales, (max(len(scales), 1),), x.device, (torch.float32,))
    if len(scales) > 1:  # vLLM repeats it for each expert.
        require(scales == scales[0], "x_global_scale must be one number", may_wait=False)
    return scales[0]


def _cast(use_fp8: bool, round_scale: bool, use_ue8m0: bool) -> Cast:
    if not use_fp8:
        return Cast.NONE
    if use_ue8m0 and not round_scale:
        raise ValueError("use_ue8m0 needs round_scale")
    return Cast.FP8_UE8M0 if use_ue8m0 else Cast.FP8_POW2 if round_scale else Cast.FP8
