"""The handle of ElasticBuffer's calls."""

import functools
from dataclasses import dataclass

import torch
from torch import Tensor

from ...ep.route import Route


@dataclass(eq=False)
class EPHandle:
    """The routing and counts of a dispatch. Without a CPU sync the list is empty."""

    route: Route
    do_expand: bool
    num_experts: int
    expert_alignment: int
    num_max_tokens_per_rank: int
    num_sms: int
    topk_idx: Tensor
    num_recv_tokens_per_expert_list: list[int]
    psum_num_recv_tokens_per_scaleup_rank: Tensor
    psum_num_recv_tokens_per_expert: Tensor
    num_unaligned_recv_tokens_per_expert: Tensor
    sources: Tensor
    """[N, 2]: each row's source rank and token."""
    slots: Tensor | None = None
    """[N]: the slot of topk_idx that each expanded row stands for."""

    @property
    def num_recv_tokens(self) -> int:
        """Without a CPU sync, the most that there can be."""
        from_lower_ranks = self.psum_num_recv_tokens_per_scaleup_rank
        if not self.do_expand:
            return self.route.num_rows
        if self.num_recv_tokens_per_expert_list:
            return int(from_lower_ranks[-1])
        return len(from_lower_ranks) * self.num_max_tokens_per_rank

    @property
    def num_expanded_tokens(self) -> int:
        return self.route.num_rows if self.do_expand else sum(self.num_recv_tokens_per_expert_list)

    @functools.cached_property
    def recv_src_metadata(self) -> Tensor:
        """[received tokens, 2 + K] of int32, worked out when it is first read.

        Column 0 is source rank * num_max_tokens_per_rank + token. If rows are expanded, columns 2
        on give each slot's row. The rest is -1.
        """
        most_tokens, top_k = self.num_max_tokens_per_rank, self.route.top_k
        if most_tokens == 0:
            raise ValueError("recv_src_metadata needs num_max_tokens_per_rank")
        ranks, tokens = self.sources.unbind(1)
        numbers = ranks * most_tokens + tokens
        if self.slots is None:
            metadata = numbers.new_full((len(numbers), 2 + top_k), -1)
            metadata[:, 0] = numbers
            return metadata

        # A table has a line for each possible token, and a spare one for rows that hold none.
        spare = len(self.psum_num_recv_tokens_per_scaleup_rank) * most_tokens
        rows = torch.arange(len(numbers), dtype=torch.int32, device=numbers.device)
        is_filled = (rows < self.route.expert_offsets[-1]) & (ranks >= 0)
        table = numbers.new_full((spare + 1, 2 + top_k), -1)
        lines = numbers.where(is_filled, spare)
        table[lines, 0] = numbers
        table[lines, self.slots.where(is_filled, 0) + 2] = rows
        arrived_first = (table[:spare, 0] < 0).argsort(stable=True)
        return table[arrived_first[: self.num_recv_tokens]]
