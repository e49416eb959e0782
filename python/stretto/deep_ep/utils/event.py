"""The events with which callers overlap communication. Work on the CPU needs no waiting for."""

import torch

__all__ = ["EventHandle", "EventOverlap"]


class EventHandle:
    """An event that marks the work that is queued on the current stream so far."""

    def __init__(self) -> None:
        uses_gpu = torch.cuda.is_initialized()
        self._event = torch.cuda.current_stream().record_event() if uses_gpu else None

    def current_stream_wait(self) -> None:
        if self._event is not None:
            torch.cuda.current_stream().wait_event(self._event)


class EventOverlap:
    """The end of an asynchronous call. As a context manager, it is waited for on the way out."""

    def __init__(
        self, event: EventHandle | None = None, extra_tensors: tuple[object, ...] | None = None
    ) -> None:
        self.event = event
        self.extra_tensors = extra_tensors
        self._releases = False

    def current_stream_wait(self, release_handle: bool = False) -> None:
        if self.event is not None:
            self.event.current_stream_wait()
        if release_handle:
            self.event = self.extra_tensors = None

    def __call__(self, release_handle: bool = False) -> "EventOverlap":
        self._releases = release_handle
        return self

    def __enter__(self) -> "EventOverlap":
        return self

    def __exit__(self, *exception: object) -> None:
        self.current_stream_wait(self._releases)
        self._releases = False
