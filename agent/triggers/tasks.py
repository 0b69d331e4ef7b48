"""Work in the background that must finish before tracing ends."""

import asyncio
from collections.abc import Coroutine
from typing import Any


class Tasks:
    """Unlike in a TaskGroup, one that fails cancels no other."""

    def __init__(self) -> None:
        self._running: set[asyncio.Task[None]] = set()

    def spawn(self, work: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        task = asyncio.create_task(work)
        self._running.add(task)
        task.add_done_callback(self._running.discard)
        return task

    async def finish(self) -> None:
        while self._running:
            await asyncio.wait(self._running)
