"""The process-group backend "stretto"."""

import atexit
import warnings
from contextvars import ContextVar

import torch.distributed as dist
from torch._C._distributed_c10d import _DistributedBackendOptions

from stretto import _C
from stretto._teams import own_backend, resolve

atexit.register(_C.stop_progress)


# The names that the program gave for the group that this thread is making, by type of device.
asked_names: ContextVar[dict[str, str] | None] = ContextVar("asked_names", default=None)


def _create(group: _DistributedBackendOptions, options: object) -> _C.Backend:
    asked = asked_names.get() or {}
    names = asked.get("cpu", "stretto"), asked.get("cuda", "stretto")
    # Options for gloo and NCCL only tune those, and an unchanged program is right to give them.
    if options is not None and not isinstance(options, _C.Options) and set(names) == {"stretto"}:
        warnings.warn(
            f"the stretto backend ignores pg_options ({type(options).__qualname__}). It takes "
            "the group's timeout, and its settings from UCC_ variables",
            stacklevel=1,
        )
    ranks = group.global_ranks_in_group
    return _C.Backend(group.store, group.group_rank, group.group_size, group.timeout, ranks, *names)


def register() -> None:
    dist.Backend.register_backend("stretto", _create, extended_api=True, devices=["cpu", "cuda"])


def history(group: dist.ProcessGroup | None = None, *, json: bool = False) -> str:
    """Describes the group's latest operations on this rank, the open ones last."""
    backend = own_backend(resolve(group))
    if backend is None:
        raise ValueError(f"the group's backend is {dist.get_backend(group)}, not stretto")
    return backend.team().history(json)
