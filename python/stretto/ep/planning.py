"""From the router's choices to a plan."""

from dataclasses import dataclass
from typing import Literal

import torch
import torch.distributed as dist

from .. import _teams
from . import ops
from .anchors import Anchors
from .checks import check_routing
from .queues import queue_of, team_of_group
from .refusals import noting_refusals
from .route import Layout, Route, round_up
from .route_keys import make_route_key, route_of

LayoutName = Literal["by_expert", "by_rank", "slabs"]

_LAYOUTS = {layout.name.lower(): int(layout) for layout in Layout}


@dataclass(eq=False)
class Plan:
    """Where each token goes. It serves any number of dispatches and combines, in any order."""

    layout: LayoutName
    alignment: int
    num_tokens: int
    top_k: int
    num_rows: int
    """The rows that a dispatch returns and a combine takes: those that arrive, or the capacity."""
    tokens_per_source: torch.Tensor
    """[R] of int32: the tokens from each rank, dropped ones included."""
    _route_key: torch.Tensor
    _rows_per_expert: torch.Tensor
    _expert_offsets: torch.Tensor
    _route: Route | None = None
    _anchors: Anchors | None = None

    @property
    def rows_per_expert(self) -> torch.Tensor:
        """[L] of int32: the slots that name each local expert, or as many as its slab holds."""
        if self.layout != "slabs":
            return self._rows_per_expert
        return self._rows_per_expert.clamp(max=self.num_rows // self._rows_per_expert.shape[0])

    @property
    def expert_offsets(self) -> torch.Tensor:
        """[L + 1] of int64: each local expert's first row, then the end of the last one's."""
        self._require_groups("expert_offsets")
        return self._expert_offsets.clamp(max=self.num_rows)

    def split_sizes(self) -> list[int]:
        """Each local expert's rows with their padding, for `torch.split`.

        With a capacity this waits for the plan, and the last size includes the unused rows.
        """
        self._require_groups("split_sizes")
        counts = route_of(self._route_key).report().rows_per_expert
        if self.layout == "slabs":
            return [self.num_rows // len(counts)] * len(counts)
        sizes, left = [], self.num_rows
        for count in counts[:-1]:
            sizes.append(min(round_up(count, self.alignment), left))
            left -= sizes[-1]
        return [*sizes, left]

    def dropped_rows(self) -> int:
        """Waits for the plan, and counts the rows that did not fit this rank's capacity."""
        return route_of(self._route_key).report().dropped_rows

    def check(self) -> None:
        """Waits for the group's calls so far, or for a replayed graph, and raises if one failed."""
        route_of(self._route_key).fresh_report()

    def _require_groups(self, name: str) -> None:
        if self.layout == "by_rank":
            raise ValueError(f"a by_rank plan has no {name}, since its rows are not grouped")


@noting_refusals(lambda _idx=None, _experts=None, group=None, **_: team_of_group(group))
def plan(
    topk_idx: torch.Tensor,
    num_experts: int,
    group: dist.ProcessGroup | None = None,
    *,
    layout: LayoutName = "by_expert",
    alignment: int = 1,
    capacity: int | None = None,
    max_tokens: int | None = None,
    sms: int | None = None,
    drop_overflow: bool = False,
    zero_unused: bool = True,
) -> Plan:
    """Works out where each token goes. Every rank of `group` calls it, with or without tokens.

    Args:
        topk_idx: [T, K] of int32 or int64: each token's experts, or -1 for none.
        num_experts: Those of all ranks. Each rank holds an equal, consecutive share.
        group: Any process group, of any backend. The default is the world.
        layout: `by_expert` gives a row for each slot, grouped by expert. `slabs` gives each expert
            an equal part of the capacity. `by_rank` gives one row for each token.
        alignment: Pads each expert's rows with zeros to a multiple of this.
        capacity: The rows to make room for. With it the CPU never waits for a GPU, so that
            torch.compile and CUDA graphs take the whole layer.
        max_tokens: A bound on every rank's T. Up to 512 picks a GPU's low-latency algorithm.
        sms: The SMs that each call may use. The default is UCC_TL_CUDA_SM_BUDGET.
        drop_overflow: Whether to leave out rows past the capacity. Otherwise they are an error
            on all ranks, which on a GPU ends the process. Equal on all ranks.
        zero_unused: Whether to clear the rows of a capacity that nothing arrives in. Experts that
            read only their own rows can save that time.
    """
    if layout not in _LAYOUTS:
        raise ValueError(f"layout is {layout!r}, but must be one of {', '.join(_LAYOUTS)}")
    if alignment < 1 or (capacity is not None and capacity < 1):
        raise ValueError(f"alignment {alignment} and capacity {capacity} must both be positive")
    group = _teams.resolve(group)
    if layout == "by_rank" and topk_idx.dtype == torch.int32:
        topk_idx = topk_idx.long()
    options = alignment, capacity or 0, max_tokens or 0, sms or 0, drop_overflow, zero_unused
    if ops.may_skip_op(topk_idx):
        return _eager_plan(topk_idx, num_experts, group, layout, *options)
    if capacity is None:
        exact: Plan = _untraced_plan(topk_idx, num_experts, group, layout, *options)
        return exact
    check_routing(topk_idx, num_experts, group.size())
    route_key, tokens_per_source, rows_per_expert, offsets = ops.plan(
        topk_idx, group.group_name, group.size(), num_experts, _LAYOUTS[layout], *options
    )
    return Plan(
        layout,
        alignment,
        topk_idx.shape[0],
        topk_idx.shape[1],
        capacity,
        tokens_per_source,
        route_key,
        rows_per_expert,
        offsets,
    )


def _eager_plan(
    topk_idx: torch.Tensor,
    num_experts: int,
    group: dist.ProcessGroup,
    layout: LayoutName,
    alignment: int,
    capacity: int,
    max_tokens: int,
    sms: int,
    may_drop: bool,
    zero_unused: bool,
) -> Plan:
    route = Route(
        queue_of(group),
        topk_idx,
        num_experts,
        _LAYOUTS[layout],
        alignment=alignment,
        capacity=capacity,
        max_tokens=max_tokens,
        sms=sms,
        may_drop=may_drop,
        zero_unused=zero_unused,
    )
    route_key = make_route_key(route)  # While the plan runs: `num_rows` may wait for it.
    return Plan(
        layout,
        alignment,
        route.num_tokens,
        route.top_k,
        route.num_rows,
        route.tokens_per_source,
        route_key,
        route.rows_per_expert,
        route.expert_offsets,
        route,
    )


_untraced_plan = torch.compiler.disable(_eager_plan, reason="stretto.ep.plan needs a capacity")
