"""The process-group backend "stretto"."""

import atexit

import torch.distributed as dist
from torch._C._distributed_c10d import _DistributedBackendOptions

from stretto import _C
from stretto._teams import own_backend, resolve

atexit.register(_C.stop_progress)


def _create(group: _DistributedBackendOptions, _options: object) -> _C.Backend:
    return _C.Backend(
        group.store, group.group_rank, group.group_size, group.timeout, group.global_ranks_in_group
    )


def register() -> None:
    dist.Backend.register_backend("stretto", _create, extended_api=True, devices=["cpu", "cuda"])


def history(group: dist.ProcessGroup | None = None, *, json: bool = False) -> str:
    """Describes the group's latest operations on this rank, the open ones last."""
    backend = own_backend(resolve(group))
    if backend is None:
        raise ValueError(f"the group's backend is {dist.get_backend(group)}, not stretto")
    return backend.history(json)
