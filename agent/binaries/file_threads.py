"""Threads for the system calls that a hanging mount would block: open, stat, read and close.

Calls that would hang together share a queue, and a queue has one thread. So a mount that hangs
holds up one thread, and only the calls behind it. A blocked thread cannot be recalled, so the
queues and their limits belong to the whole process.
"""

import asyncio
import threading
import time
from collections import deque
from collections.abc import Callable, Hashable
from concurrent.futures import Future
from dataclasses import dataclass, field
from typing import Any, TypeVar

from ..errors import TailsnapError

T = TypeVar("T")

HANGING = "mount_hanging"
PATIENCE_SECONDS = 3.0
_MAX_HANGING = 256  # threads


class MountHangingError(TailsnapError):
    def __init__(self, what: str) -> None:
        super().__init__(
            f"the file system of {what} has not answered for {PATIENCE_SECONDS:g} s",
            "Check its mount. Tailsnap tries again when it answers.",
            reason=HANGING,
        )


@dataclass(slots=True)
class _Queue:
    jobs: deque[tuple[Callable[[], Any], Future[Any]]] = field(default_factory=deque)
    progress: float = field(default_factory=time.monotonic)


_queues: dict[Hashable, _Queue] = {}
_lock = threading.Lock()


def is_hanging(queue: Hashable) -> bool:
    """Then nothing more should be submitted to it than must be."""
    with _lock:
        late = time.monotonic() - PATIENCE_SECONDS
        if queue in _queues:
            return _queues[queue].progress < late
        return sum(each.progress < late for each in _queues.values()) >= _MAX_HANGING


def submit(queue: Hashable, function: Callable[[], T]) -> Future[T]:
    future: Future[T] = Future()
    future.set_running_or_notify_cancel()
    with _lock:
        if queue not in _queues:
            threading.Thread(target=_serve, args=(queue,), name="files", daemon=True).start()
            _queues[queue] = _Queue()
        _queues[queue].jobs.append((function, future))
    return future


def _serve(name: Hashable) -> None:
    while True:
        with _lock:
            queue = _queues[name]
            if not queue.jobs:
                del _queues[name]
                return
            function, future = queue.jobs.popleft()
            queue.progress = time.monotonic()
        try:
            future.set_result(function())
        except Exception as error:
            future.set_exception(error)


async def finishes(queue: Hashable, future: Future[Any]) -> bool:
    """Waits for as long as the queue moves."""
    waiting = None
    while not future.done() and not is_hanging(queue):
        waiting = waiting or asyncio.wrap_future(future)
        waiting.add_done_callback(asyncio.Future.exception)  # the caller reads it from `future`
        await asyncio.wait([waiting], timeout=PATIENCE_SECONDS / 10)
    return future.done()


async def run(
    queue: Hashable, function: Callable[[], T], what: str, undo: Callable[[T], object] = id
) -> T:
    """Raises MountHangingError, which names `what`. A result that comes later goes to `undo`."""
    if not is_hanging(queue):
        if await finishes(queue, future := submit(queue, function)):
            return future.result()
        future.add_done_callback(lambda late: late.exception() or undo(late.result()))
    raise MountHangingError(what)


def call(
    queue: Hashable, function: Callable[[], T], what: str, undo: Callable[[T], object] = id
) -> T:
    """Like `run`, for threads other than the event loop's."""
    if not is_hanging(queue):
        future = submit(queue, function)
        try:
            return future.result(PATIENCE_SECONDS)
        except TimeoutError:
            future.add_done_callback(lambda late: late.exception() or undo(late.result()))
    raise MountHangingError(what)
