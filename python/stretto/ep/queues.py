"""Posts a team's calls, and sees each to its end."""

import collections
import contextlib
import functools
import math
import threading
import weakref
from collections.abc import Callable, Iterable
from typing import NamedTuple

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


class _OpenCall(NamedTuple):
    """A call that has been sent on a GPU, where peers use its tensors until it has been received.

    On the CPU a SEND moves all the data.
    """

    call: Callable[..., _C.Request]
    arguments: tuple[object, ...]
    stream: torch.cuda.Stream | None  # None in a graph.
    hook: weakref.ref[Hook]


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
        self._open: dict[int, _OpenCall] = {}
        self._has_used_gpu = False
        weakref.finalize(self, _wait_for_running, self._running, self._timeout)
        receiver = weakref.finalize(self, _receive_all, team, self._open.values())
        receiver.atexit = False  # type: ignore[misc]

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

        def receive() -> None:
            self.post(call, device, _RECEIVE, *arguments)
            self._open.pop(id(arguments), None)

        if device.type == "cuda":
            is_captured = torch.cuda.is_current_stream_capturing()
            stream = None if is_captured else torch.cuda.current_stream(device)
            self._open[id(arguments)] = _OpenCall(call, arguments, stream, weakref.ref(receive))
        return receive

    def receive_dropped_calls(self) -> None:
        """Ends the calls whose hooks nobody can call any more, and lets go of their tensors."""
        with self._lock:
            dropped = [key for key, sent in self._open.items() if sent.hook() is None]
            _receive_all(self.team, map(self._open.pop, dropped))

    def drop_open_calls(self) -> None:
        """Lets go of their tensors, once the team has taken ranks back and so has ended them."""
        self._open.clear()

    def finish(self, timeout: float = 0) -> None:
        """Waits for every call so far: for each `timeout` seconds, or else the group's."""
        with self._lock:
            while self._running:
                _wait(self.team, self._running[0], timeout or self._timeout)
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
            _wait(self.team, request, self._timeout)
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


def _wait(team: _C.Team, request: _C.Request, timeout: float) -> None:
    # Tensors may be freed only once the call has let go of them, and an abort makes it.
    reason = _INTERRUPTED
    try:
        if request.wait(timeout):
            return
        reason = f"a call did not end within its timeout of {timeout:g} s"
    finally:
        if not request.has_ended():
            team.abort(reason)
            request.wait(math.inf)


def _receive_all(team: _C.Team, calls: Iterable[_OpenCall]) -> None:
    for call, arguments, stream, _ in calls:
        if stream is not None:
            # A failed team refuses it, but queues the wait for the peers unless the hook has.
            with contextlib.suppress(dist.DistBackendError, ValueError):
                _wait(team, call(stream.cuda_stream, _RECEIVE, *arguments), team.timeout)
            stream.synchronize()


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
