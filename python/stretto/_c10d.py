"""Extends the functions of torch.distributed that know only gloo and NCCL to Stretto's groups."""

import functools
from collections.abc import Callable
from datetime import timedelta
from typing import Any

import torch.distributed as dist
from torch.distributed import distributed_c10d as c10d

from stretto import _C
from stretto._teams import own_backend

Function = Callable[..., Any]


def wrap(module: object, name: str, wrapper: Function) -> None:
    """Has `wrapper` called instead, with the original first. torch may lack a private function."""
    if original := getattr(module, name, None):

        @functools.wraps(original)
        def wrapped(*arguments: Any, **keywords: Any) -> Any:
            return wrapper(original, *arguments, **keywords)

        setattr(module, name, wrapped)


def extend_torch() -> None:
    wrap(dist, "monitored_barrier", _monitored_barrier)
    wrap(c10d, "monitored_barrier", _monitored_barrier)
    wrap(c10d, "_set_pg_timeout", _set_timeout)
    wrap(c10d, "_finalize_shrunk_group", _finalize_shrunk_group)


def _own_backend(group: dist.ProcessGroup | None) -> Any:
    group = dist.group.WORLD if group is None else group
    return own_backend(group) if isinstance(group, dist.ProcessGroup) else None


def _monitored_barrier(
    original: Function,
    group: dist.ProcessGroup | None = None,
    timeout: timedelta | float | None = None,
    wait_all_ranks: bool = False,
) -> None:
    backend = _own_backend(group)
    if backend is None:
        original(group, timeout, wait_all_ranks)
        return
    if isinstance(timeout, float):
        timeout = timedelta(seconds=timeout)
    timeout = backend.options._timeout if timeout is None else timeout
    backend.monitored_barrier(timeout, wait_all_ranks)


def _set_timeout(
    original: Function, timeout: timedelta, group: dist.ProcessGroup | None = None
) -> None:
    if _own_backend(group) is None:
        original(timeout, group)
    else:
        (group or c10d._get_default_group()).set_timeout(timeout)


def _finalize_shrunk_group(
    original: Function, parent: dict[str, Any], excluded: set[int], backend: object, *rest: Any
) -> Any:
    if not isinstance(backend, _C.Backend):
        return original(parent, excluded, backend, *rest)
    group = parent["process_group"]
    devices = group._device_types
    members = dist.get_process_group_ranks(group)
    shrunk = original(parent, excluded, backend, *rest)
    # torch registers one device, as gloo or NCCL, and DDP would cast the backend to their class.
    custom = dist.ProcessGroup.BackendType.CUSTOM
    for device in devices:
        shrunk._register_backend(device, custom, backend)
    shrunk._set_default_backend(custom)
    # torch takes `excluded` for global ranks here, and for the group's ranks elsewhere.
    kept = [member for rank, member in enumerate(members) if rank not in excluded]
    ranks = range(len(kept)) if parent["is_default_group"] else kept
    c10d._world.pg_group_ranks[shrunk] = {member: rank for rank, member in enumerate(ranks)}
    return shrunk
