"""What all kinds of buffer do alike."""

import contextlib
import weakref
from collections.abc import Iterator

import torch
import torch.distributed as dist
from torch import Tensor

from ..ep.checks import check_tensor
from ..ep.queues import RequestQueue
from ..ep.refusals import noting_refusals
from ..ep.route import Received, Route, round_up
from .utils import EventHandle, EventOverlap

Rows = Tensor | tuple[Tensor, Tensor]
"""Plain rows, or FP8 rows and their scales."""
Bias = Tensor | tuple[Tensor, Tensor] | None
Event = EventOverlap | EventHandle | None

collective = noting_refusals(lambda buffer, *_, **__: buffer._queue.team)
"""The decorator of a buffer's collective methods."""


def split_scales(x: Rows) -> tuple[Tensor, Tensor | None]:
    return x if isinstance(x, tuple) else (x, None)


def join_scales(received: Received) -> Rows:
    return received.rows if received.scales is None else (received.rows, received.scales)


def biases_of(bias: Bias) -> list[Tensor]:
    return [each for each in (bias if isinstance(bias, tuple) else (bias,)) if each is not None]


def refuse(**arguments: object) -> None:
    """Raises for each argument that is set, since Stretto cannot honour it."""
    for name, value in arguments.items():
        if value is not None and value is not False:
            raise NotImplementedError(f"stretto.deep_ep does not support {name}")


def check_alignment(expert_alignment: int) -> None:
    if expert_alignment < 1:
        raise ValueError(f"expert_alignment is {expert_alignment}, but must be positive")


def check_totals(totals: Tensor | None, local_experts: int, device: torch.device) -> None:
    if totals is not None:
        check_tensor("cumulative_local_expert_recv_stats", totals, (local_experts,), device)


def padded_counts(route: Route, alignment: int) -> list[int]:
    """Each local expert's rows, rounded up. It waits for the plan."""
    return [round_up(count, alignment) for count in route.report().rows_per_expert]


class BufferBase:
    """The queue, communication stream and life cycle that all kinds of buffer share."""

    def __init__(
        self, group: dist.ProcessGroup | None, queue: RequestQueue, explicitly_destroy: bool
    ) -> None:
        self.group = group
        self.explicitly_destroy = explicitly_destroy
        self._live_queue: RequestQueue | None = queue
        self._comm_stream: torch.cuda.Stream | None = None
        self._receive_dropped_calls = weakref.finalize(self, queue.receive_dropped_calls)
        self._receive_dropped_calls.atexit = False  # type: ignore[misc]

    def destroy(self) -> None:
        """Waits for this rank's calls, and raises if one failed. Other ranks need not call it."""
        queue, self._live_queue = self._live_queue, None
        if queue is not None:
            self._receive_dropped_calls()
            queue.finish()

    def get_comm_stream(self) -> torch.cuda.Stream:
        if self._comm_stream is None:
            self._comm_stream = torch.cuda.Stream(priority=-1)
        return self._comm_stream

    @property
    def _queue(self) -> RequestQueue:
        if self._live_queue is None:
            raise RuntimeError("the buffer has been destroyed")
        return self._live_queue

    @contextlib.contextmanager
    def _overlapped(
        self, sample: Tensor, after: Event, asynchronous: bool
    ) -> Iterator[tuple[EventOverlap, list[Tensor | None]]]:
        """Runs its body after `after`, or else after the current stream's work.

        It gives the call's event, and a list for the tensors that both streams use.
        """
        self._queue  # noqa: B018 (raises once the buffer is destroyed)
        done = EventOverlap()
        shared: list[Tensor | None] = []
        if isinstance(after, EventOverlap):
            after = after.event
        if not sample.is_cuda or (after is None and not asynchronous):
            with torch.no_grad():
                yield done, shared
            done.event = EventHandle() if asynchronous else None
            return

        caller, own = torch.cuda.current_stream(), self.get_comm_stream()
        start = after or EventHandle()
        with torch.no_grad(), torch.cuda.stream(own):
            start.current_stream_wait()
            yield done, shared
            end = EventHandle()
        for tensor in shared:
            if tensor is not None:
                tensor.record_stream(caller)
                tensor.record_stream(own)
        if asynchronous:
            done.event = end
        else:
            end.current_stream_wait()
