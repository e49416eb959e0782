"""Stretto teams over the ranks of any torch process group, whatever its backend."""

from typing import Any

import torch.distributed as dist

from stretto._C import Backend, Team


def resolve(group: dist.ProcessGroup | None) -> dist.ProcessGroup:
    """Returns `group`, or the default group for None."""
    group = dist.distributed_c10d._get_default_group() if group is None else group
    if not isinstance(group, dist.ProcessGroup):
        raise ValueError(f"{group!r} is not a process group that this rank belongs to")
    return group


def own_backend(group: dist.ProcessGroup) -> Backend | None:
    """Returns the group's Stretto backend, if it has one for some device."""
    for device in group._device_types:
        backend = group._get_backend(device)
        backend = getattr(backend, "wrapped_pg", backend)  # Under TORCH_DISTRIBUTED_DEBUG=DETAIL.
        if isinstance(backend, Backend):
            return backend
    return None


def new_team(group: dist.ProcessGroup) -> Team:
    """Makes a team for expert calls and fused matmuls. All ranks call this, in the same order.

    The backend's team will not do. A team's calls match in the order of their posts, run one at a
    time on a GPU and fail together, while DDP's all-reduces must overlap the experts' backward
    pass, and may start at a different point of it on each rank.
    """
    own = own_backend(group)
    return own.new_team() if own else new_independent_team(group)


def new_independent_team(group: dist.ProcessGroup) -> Team:
    """The same, but aborting the group leaves this team alone."""
    backend: Any = own_backend(group) or group._get_backend(group._device_types[0])
    return Team(group.get_group_store(), group.rank(), group.size(), backend.options._timeout)
