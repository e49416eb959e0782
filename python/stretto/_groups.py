"""Makes process groups, with Stretto in place of gloo and NCCL if STRETTO_TORCH asks for that."""

import contextlib
import functools
import inspect
import os
import sys
from collections.abc import Callable
from typing import Any

import torch.distributed as dist
from torch.distributed import distributed_c10d as c10d

from stretto import _backend, _built
from stretto_autoload import stands_in

_REPLACEABLE = {"gloo", "nccl", "stretto"}


def make(make_group: Callable[..., Any], call: inspect.BoundArguments) -> Any:
    """Runs torch's `_new_process_group_helper`, which looks for gloo and NCCL before plug-ins.

    The group keeps the name and the devices that were asked for, since programs branch on them.
    """
    asked = call.arguments["backend"]
    config = c10d.BackendConfig(asked)
    names = {device: str(name) for device, name in config.get_device_backend_map().items()}
    is_replaced = (
        stands_in() and set(names.values()) <= _REPLACEABLE and set(names) <= {"cpu", "cuda"}
    )
    if is_replaced:
        call.arguments["backend"] = dist.Backend(",".join(f"{device}:stretto" for device in names))
    earlier = _backend.asked_names.set(names if is_replaced else None)
    try:
        group, store = make_group(*call.args, **call.kwargs)
    finally:
        _backend.asked_names.reset(earlier)
    if not isinstance(group, dist.ProcessGroup):  # This rank is no member.
        return group, store

    if is_replaced:
        c10d._world.pg_map[group] = asked, store
        c10d._world.pg_backend_config[group] = str(config)
        _announce((dist.get_rank() if dist.is_initialized() else group.rank()) == 0)
    # Once any plug-in is registered, torch gives a list of devices no default backend.
    if ":" in call.arguments["backend"] and group.name() == "undefined":
        first = "stretto" if is_replaced else next(iter(names.values()))
        group._set_default_backend(dist.Backend.backend_type_map[first])
    return group, store


@functools.cache
def _announce(speaks_for_job: bool) -> None:
    # stretto-run complains if this file outlasts the job.
    with contextlib.suppress(OSError):
        os.unlink(os.environ.get("STRETTO_RUN_MARK", ""))
    if speaks_for_job:
        print(f"Stretto {_built.version} stands in for gloo, NCCL and DeepEP.", file=sys.stderr)
