"""What happens to processes and their watches, for whoever subscribes."""

import asyncio
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass


@dataclass(frozen=True, slots=True)
class ProgramStarted:
    """Any process on the node has been forked, or has called exec."""

    pid: int


@dataclass(frozen=True, slots=True)
class EventsLost:
    """Any process may have started a program."""


@dataclass(frozen=True, slots=True)
class ChildForked:
    """By a watched process."""

    pid: int


@dataclass(frozen=True, slots=True)
class ProgramReplaced:
    """A watched process has called exec."""

    pid: int
    time: int


@dataclass(frozen=True, slots=True)
class FilesChanged:
    """Those of a watched process."""

    pid: int


@dataclass(frozen=True, slots=True)
class WatchEnded:
    pid: int


ProcessEvent = (
    ProgramStarted | EventsLost | ChildForked | ProgramReplaced | FilesChanged | WatchEnded
)


class ProcessEvents:
    def __init__(self) -> None:
        self._handlers: list[Callable[[ProcessEvent], None]] = []

    @contextmanager
    def subscription(self, handler: Callable[[ProcessEvent], None]) -> Iterator[None]:
        self._handlers.append(handler)
        try:
            yield
        finally:
            self._handlers.remove(handler)

    def emit(self, event: ProcessEvent) -> None:
        for handler in self._handlers:
            handler(event)

    def emit_soon(self, event: ProcessEvent) -> None:
        """For an event whose handlers may begin or end watches."""
        asyncio.get_running_loop().call_soon(self.emit, event)
