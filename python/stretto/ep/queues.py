"""Posts a team's calls, and sees each to its end."""

import collections
import functools
import math
import threading
import weakref
from collections.abc import Callable

import torch
import torch.distributed as dist
from torch._C._distributed_c10d import _resolve_process_group
from torch.distributed.distributed_c10d import GroupName

from .. import _C, _teams
from .refusals import known

_INTERRUPTED = "its wait for a call was interrupted"
# Progress only retires requests here, and takes as long as half a post.
_POSTS_PER_PROGRESS = 6
_BOTH_PHASES, _SEND, _RECEIVE = range(3)

Hook = Callable[[], None]

# On a GPU, peers use a split call's tensors until it has been received, even if its hook and its
# queue are dropped. On the CPU its SEND has moved all the data.
_open_calls: dict[tuple["RequestQueue", int], Hook] = {}


class CapacityError(RuntimeError):
    """More rows go to some rank than its plan had room for."""


class RequestQueue:
    """A team's requests in flight.

    A call on the CPU has ended when `post` returns. One on a GPU is then queued on the current
    stream. If it fails and the process outlives that, a later `post` or `finish` raises.
    """

    def __init__(self, team: _C.Team) -> None:
        self.rank: int = team.rank
        self.size: int = team.size
        self.team = team
        self._timeout = team.timeout
        self._lock = threading.RLock()
        self._running: collections.deque[_C.Request] = collections.deque()
        self._has_used_gpu = False
        weakref.finalize(self, _wait_for_running, self._running, self._timeout)

    @functools.cached_property
    def nodes(self) -> int:
        """A count writes one entry for each node, and leaves the rest."""
        cpu = torch.device("cpu")
        counts = torch.full((self.size,), -1, dtype=torch.int32, device=cpu)
        no_tokens = counts.new_empty(0, 1)
        self.post(self.team.count, cpu, no_tokens, self.size, None, counts, None, None)
        return counts.tolist().count(0)

    def post(
        self, call: Callable[..., _C.Request], device: torch.device, *arguments: object
    ) -> None:
        """`device` is a tensor's, so it has an index only if it is a GPU."""
        gpu: int | None = device.index
        with self._lock:
            self._retire()
            try:
                if gpu is None:
                    request = self._run_on_host(call, arguments)
                else:
                    request = self._post_on_gpu(call, gpu, arguments)
            except (ValueError, RuntimeError) as error:
                known(error)
                raise
            if request.has_ended():
                self._check(request)
            else:
                self._running.append(request)
                if len(self._running) >= _POSTS_PER_PROGRESS:
                    _C.progress()

    def post_in_phases(
        self, call: Callable[..., _C.Request], device: torch.device, split: bool, *arguments: object
    ) -> Hook | None:
        """Posts a dispatch or a combine. If `split`, it only sends, and the hook receives."""
        self.post(call, device, _SEND if split else _BOTH_PHASES, *arguments)
        if not split:
            return None
        key = self, id(arguments)

        def receive() -> None:
            self.post(call, device, _RECEIVE, *arguments)
            _open_calls.pop(key, None)

        if device.type == "cuda":
            _open_calls[key] = receive
        return receive

    def drop_open_calls(self) -> None:
        """Lets go of their tensors, once the team has taken ranks back and so has ended them."""
        for key in list(_open_calls):
            if key[0] is self:
                del _open_calls[key]

    def finish(self, timeout: float = 0) -> None:
        """Waits for every call so far: for each `timeout` seconds, or else the group's."""
        with self._lock:
            while self._running:
                self._wait(self._running[0], timeout)
                self._retire()

    def raise_for(self, status: int, message: str) -> None:
        self.team.check_health()
        if status == _C.OVERFLOW:
            raise known(CapacityError(message))
        kind = ValueError if status == _C.INVALID else dist.DistBackendError
        raise known(kind(message))

    def _post_on_gpu(
        self, call: Callable[..., _C.Request], gpu: int, arguments: tuple[object, ...]
    ) -> _C.Request:
        if not self._has_used_gpu:
            _C.prepare_gpu(gpu)
            self._has_used_gpu = True
        stream = torch._C._cuda_getCurrentRawStream(gpu)
        try:
            return call(stream, *arguments)
        except torch.OutOfMemoryError:
            torch.cuda.empty_cache()
            return call(stream, *arguments)

    def _run_on_host(
        self, call: Callable[..., _C.Request], arguments: tuple[object, ...]
    ) -> _C.Request:
        try:
            request = call(None, *arguments)
            self._wait(request)
        except KeyboardInterrupt:
            # It may have come before the wait, and the call must let go of its tensors.
            self.team.abort(_INTERRUPTED)
            _C.progress()
            raise
        return request

    def _retire(self) -> None:
        while self._running and self._running[0].has_ended():
            self._check(self._running.popleft())

    def _check(self, request: _C.Request) -> None:
        if request.status != _C.OK:
            self.raise_for(request.status, request.error)

    def _wait(self, request: _C.Request, timeout: float = 0) -> None:
        # Tensors may be freed only once the call has let go of them, and an abort makes it.
        reason = _INTERRUPTED
        timeout = timeout or self._timeout
        try:
            if request.wait(timeout):
                return
            reason = f"a call did not end within its timeout of {timeout:g} s"
        finally:
            if not request.has_ended():
                self.team.abort(reason)
                request.wait(math.inf)


def _wait_for_running(running: collections.deque[_C.Request], timeout: float) -> None:
    """Peers may still need this rank's kernels, also when the program is about to exit."""
    if running:
        running[-1].wait(timeout)


_queues: weakref.WeakKeyDictionary[dist.ProcessGroup, RequestQueue] = weakref.WeakKeyDictionary()


def queue_of(group: dist.ProcessGroup) -> RequestQueue:
    """The first call for a group is collective."""
    queue = _queues.get(group)
    if queue is None:
        queue = _queues[group] = RequestQueue(_teams.new_team(group))
    return queue


def team_of_group(group: dist.ProcessGroup | None) -> _C.Team:
    return queue_of(_teams.resolve(group)).team


def queue_by_name(group_name: str) -> RequestQueue:
    return queue_of(_resolve_process_group(GroupName(group_name)))
