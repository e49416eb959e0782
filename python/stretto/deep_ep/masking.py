"""Buffer's methods that go on without a rank, and that take one back."""

import torch
import torch.distributed as dist
from torch import Tensor
from torch._C._distributed_c10d import Store

from .. import _C
from ..ep.checks import check_tensor
from ..ep.queues import RequestQueue
from .base import BufferBase

_TIMEOUT = 30.0


def queue_in_place_of(
    unique_id: bytes | None, rank: int | None, store: Store | None
) -> RequestQueue:
    """For a process that replaces `rank` of the team that `unique_id` names."""
    if not isinstance(unique_id, bytes) or rank is None:
        raise ValueError("replacing a rank takes both unique_id, from get_unique_id(), and rank")
    timeout = dist.constants.default_pg_timeout
    return RequestQueue(_C.Team.replace_rank(unique_id, rank, store, timeout))


class Masking(BufferBase):
    """The methods of a Buffer that was made with `enable_shrink`."""

    enable_shrink: bool

    def low_latency_update_mask_buffer(self, rank_to_mask: int, mask: bool = False) -> None:
        """Goes on without a rank. No rank can lift a mask alone, so that raises."""
        masked = self._masking_team.masked_ranks()
        if not 0 <= rank_to_mask < len(masked):
            raise ValueError(f"rank_to_mask is {rank_to_mask}, but must be 0 to {len(masked) - 1}")
        if mask:
            self._masking_team.mask_rank(rank_to_mask)
        elif masked[rank_to_mask]:
            raise NotImplementedError(
                f"rank {rank_to_mask} cannot be unmasked by one rank: "
                "call low_latency_clean_mask_buffer on all"
            )

    def low_latency_query_mask_buffer(self, mask_status: Tensor) -> None:
        """Fills `mask_status` [R] with 1 for each masked rank. On a GPU the stream does that."""
        team = self._masking_team
        check_tensor("mask_status", mask_status, (team.size,), mask_status.device)
        if not mask_status.is_cuda:
            mask_status.copy_(torch.tensor(team.masked_ranks(), device="cpu"))
            return
        stream = torch.cuda.current_stream(mask_status.device).cuda_stream
        if mask_status.dtype == torch.int32 and mask_status.is_contiguous():
            team.copy_mask(mask_status, stream)
        else:
            words = mask_status.new_empty(team.size, dtype=torch.int32)
            team.copy_mask(words, stream)
            mask_status.copy_(words)

    def low_latency_clean_mask_buffer(self) -> None:
        """Every live rank calls it, and is then unmasked. Dead ones stay masked."""
        self.rejoin()

    def get_unique_id(self) -> bytes:
        """Names the team to a process that replaces one of its ranks."""
        return self._masking_team.unique_id()

    def rejoin(self, timeout: float = _TIMEOUT) -> list[int]:
        """Waits until all unmasked ranks call this or `admit`, and returns the ranks that are back.

        It raises if they do not within `timeout` seconds, and may then be called again.
        """
        team = self._masking_team
        _refuse_capture("rejoin")
        _finish_calls(self._queue)
        admitted = _ranks_in(team.rejoin(timeout))
        self._queue.drop_open_calls()
        return admitted

    def admit(self, timeout: float = _TIMEOUT) -> list[int]:
        """Takes back the ranks that wait in `rejoin`, and returns them.

        All unmasked ranks call it between the same steps. It returns at once if no rank waits.
        """
        _refuse_capture("admit")
        admitted = _ranks_in(self._masking_team.admit(timeout))
        if admitted:
            self._queue.drop_open_calls()
        return admitted

    @property
    def _masking_team(self) -> _C.Team:
        if not self.enable_shrink:
            raise ValueError("masks need a Buffer that was made with enable_shrink=True")
        return self._queue.team


def _finish_calls(queue: RequestQueue) -> None:
    """The calls of a masked rank have failed for that reason, and must not raise afterwards."""
    while True:
        try:
            queue.finish()
            return
        except dist.DistBackendError:
            if not queue.team.masked_ranks()[queue.rank]:
                raise


def _refuse_capture(name: str) -> None:
    if torch.cuda.is_initialized() and torch.cuda.is_current_stream_capturing():
        raise ValueError(f"{name} runs on the CPU, so a CUDA graph cannot hold it")


def _ranks_in(flags: list[int]) -> list[int]:
    return [rank for rank, flag in enumerate(flags) if flag]
