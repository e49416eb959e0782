"""DeepEP's first interface."""

import torch
import torch.distributed as dist
from torch._C._distributed_c10d import Store

from .. import _teams
from ..ep.queues import RequestQueue, queue_of
from ..memory import empty
from .base import refuse
from .config import Config
from .low_latency import LowLatencyMode
from .masking import Masking, queue_in_place_of
from .normal import NormalMode
from .utils import EventHandle, EventOverlap


class Buffer(NormalMode, LowLatencyMode, Masking):
    """Dispatch and combine on a process group of any backend. Making one is collective.

    Both modes always work. The library sizes its memory and chooses its links, so the arguments
    that size or tune those change nothing.
    """

    num_sms: int = 20

    def __init__(
        self,
        group: dist.ProcessGroup | None,
        num_nvl_bytes: int = 0,
        num_rdma_bytes: int = 0,
        low_latency_mode: bool = False,
        num_qps_per_rank: int = 24,
        allow_nvlink_for_low_latency_mode: bool = True,
        allow_mnnvl: bool = False,
        use_fabric: bool = False,
        explicitly_destroy: bool = False,
        enable_shrink: bool = False,
        comm: object = None,
        *,
        unique_id: bytes | None = None,
        rank: int | None = None,
        store: Store | None = None,
    ) -> None:
        refuse(comm=comm)
        self._store = store  # The team holds only a pointer to it.
        if unique_id is not None or rank is not None:
            queue, enable_shrink = queue_in_place_of(unique_id, rank, store), True
        elif enable_shrink:
            group = _teams.resolve(group)
            # A mask would reach every other user of a shared team, and a recovery ends the group.
            queue = RequestQueue(_teams.new_independent_team(group))
            queue.team.enable_masking()
            if store is not None:
                queue.team.set_store(store)
        elif store is not None:
            raise ValueError("store serves only a Buffer that is made with enable_shrink=True")
        else:
            group = _teams.resolve(group)
            queue = queue_of(group)
        super().__init__(group, queue, explicitly_destroy)
        self.rank = queue.rank
        self.group_size = queue.size
        self.num_nvl_bytes = num_nvl_bytes
        self.num_rdma_bytes = num_rdma_bytes
        self.low_latency_mode = low_latency_mode
        self.enable_shrink = enable_shrink
        self._scratch: dict[bool, torch.Tensor] = {}

    @staticmethod
    def is_sm90_compiled() -> bool:
        """Callers ask this to learn whether FP8 rows work, and they always do."""
        return True

    @staticmethod
    def set_num_sms(new_num_sms: int) -> None:
        """Sets the SM budget of the normal mode's calls that are given no config."""
        if new_num_sms < 0:
            raise ValueError(f"new_num_sms is {new_num_sms}, but must not be negative")
        Buffer.num_sms = new_num_sms

    @staticmethod
    def capture() -> EventOverlap:
        return EventOverlap(EventHandle())

    @staticmethod
    def get_dispatch_config(num_ranks: int) -> Config:
        return Config(Buffer.num_sms)

    @staticmethod
    def get_combine_config(num_ranks: int) -> Config:
        return Config(Buffer.num_sms)

    def get_local_buffer_tensor(
        self,
        dtype: torch.dtype,
        size: torch.Size | None = None,
        offset: int = 0,
        use_rdma_buffer: bool = False,
    ) -> torch.Tensor:
        """A view of `num_nvl_bytes` or `num_rdma_bytes` of peer-visible memory, which no call uses.

        It is on the current GPU if there is one. `offset` counts elements.
        """
        if use_rdma_buffer not in self._scratch:
            self._scratch[use_rdma_buffer] = empty(
                self.num_rdma_bytes if use_rdma_buffer else self.num_nvl_bytes,
                dtype=torch.uint8,
                device="cuda" if torch.cuda.is_available() else "cpu",
            )
        scratch = self._scratch[use_rdma_buffer]
        elements = scratch.numel() // dtype.itemsize
        wanted = elements - offset if size is None else size.numel()
        if offset < 0 or not 0 <= wanted <= elements - offset:
            raise ValueError(
                f"{wanted} elements from offset {offset} do not fit the buffer's {elements}"
            )
        view = scratch[: elements * dtype.itemsize].view(dtype)[offset : offset + wanted]
        return view if size is None else view.view(size)
