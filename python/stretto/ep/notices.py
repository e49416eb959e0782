"""Tells a rank without rows that a combine has a backward pass, though its own inputs need none.

If only the experts' parameters need gradients, a rank that ran no expert cannot tell training from
inference. The others leave a notice in the group's store, since inference must not pay for a vote.
"""

import itertools
import weakref
from collections.abc import Iterator

import torch.distributed as dist
from torch._C._distributed_c10d import Store

# Keys are used in turn. No rank gets this many plans, or combines of one, ahead of another.
_KEYS = 32

_groups: weakref.WeakKeyDictionary[dist.ProcessGroup, tuple[Store, Iterator[int]]]
_groups = weakref.WeakKeyDictionary()


class Notices:
    """For one plan. Every rank makes them for the same plans, which gives those their numbers."""

    def __init__(self, group: dist.ProcessGroup) -> None:
        shared = _groups.get(group)
        if shared is None:
            shared = _groups[group] = group.get_group_store(), itertools.count()
        self._store = shared[0]
        self._plan = next(shared[1])
        self._combine = 0

    def start_combine(self) -> None:
        self._combine += 1

    def leave(self) -> None:
        """Call it before the combine, which then ends on no rank before the notice is there."""
        key, value = self._entry()
        self._store.set(key, value)
        self._store.check([key])  # A set does not wait for the server.

    def is_left(self) -> bool:
        """Call it once the combine has ended."""
        key, value = self._entry()
        try:
            return self._store.check([key]) and self._store.get(key) == value.encode()
        except dist.DistNetworkError:
            return False  # The store's rank has ended, so it runs no backward pass.

    def _entry(self) -> tuple[str, str]:
        key = f"stretto/ep/backward/{self._plan % _KEYS}/{self._combine % _KEYS}"
        return key, f"{self._plan}/{self._combine}"
