"""Stretto teams over the ranks of any torch process group, whatever its backend."""

from typing import Any
from weakref import WeakKeyDictionary

import torch.distributed as dist

from stretto._C import Backend, Team

_shared_teams: WeakKeyDictionary[dist.ProcessGroup, Team] = WeakKeyDictionary()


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


def new_team(group: dist.ProcessGroup | None = None) -> Team:
    """Makes a team with the group's timeout. All its ranks call this, in the same order."""
    group = resolve(group)
    if own := own_backend(group):
        return own.new_team()
    backend: Any = group._get_backend(group._device_types[0])
    store = group.get_group_store()
    return Team(store, "beside", group.rank(), group.size(), backend.options._timeout)


def team_of(group: dist.ProcessGroup | None = None) -> Team:
    """Returns the group's shared team. The first call for a group makes it, as new_team does."""
    group = resolve(group)
    if group not in _shared_teams:
        _shared_teams[group] = new_team(group)
    return _shared_teams[group]
