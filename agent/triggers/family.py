"""For `run` and `attach`: the chosen processes, and the children that they fork from now on."""

import asyncio
from collections.abc import Mapping, Sequence

from ...exporters.model import Attributes
from ..errors import TailsnapError
from ..targets.resource import process_resource
from .events import ChildForked, ProcessEvent, ProgramStarted, WatchEnded
from .lifetimes import Lifetimes
from .probes import ProbeThread
from .watch import WatchRequest

# A child goes untraced until its fork is read.
FORK_PAUSE_SECONDS = 0.002
# Each probe takes the kernel tens of milliseconds to close. When children come and go faster
# than that, only those that stay a while get any.
_BUSY_BACKLOG = 32
_PROBATION_SECONDS = 0.25


class Family:
    def __init__(self, lifetimes: Lifetimes, thread: ProbeThread, names: Sequence[str]) -> None:
        self.all_gone = asyncio.Event()
        self._lifetimes = lifetimes
        self._thread = thread
        self._names = names
        self._resources: dict[int, dict[str, str | bool | int | float]] = {}
        self._adoptions: set[asyncio.Task[None]] = set()

    def on_event(self, event: ProcessEvent) -> None:
        match event:
            case ChildForked(pid):
                self._forked(pid)
            case ProgramStarted(pid):
                self._execed(pid)
            case WatchEnded(pid):
                self._ended(pid)

    async def add(
        self,
        pid: int,
        known: Attributes | None = None,
        about_to_run: Sequence[str] = (),
        *,
        quietly: bool = False,
    ) -> Mapping[str, TailsnapError]:
        resource = self._resources[pid] = dict(process_resource(pid, known))
        request = WatchRequest(pid, self._names, lambda: resource, lasting=True)
        failures = await self._lifetimes.watch(request, about_to_run=about_to_run, quietly=quietly)
        if pid not in self._lifetimes.watches:
            self._ended(pid)
        return failures

    def _forked(self, pid: int) -> None:
        task = asyncio.create_task(self._adopt(pid))
        self._adoptions.add(task)
        task.add_done_callback(self._adopted)

    async def _adopt(self, pid: int) -> None:
        if self._thread.backlog > _BUSY_BACKLOG:
            await asyncio.sleep(_PROBATION_SECONDS)
        await self.add(pid, quietly=True)

    def _adopted(self, task: asyncio.Task[None]) -> None:
        self._adoptions.discard(task)
        self._ended(0)

    def _execed(self, pid: int) -> None:
        if pid in self._resources:
            resource = process_resource(pid)
            if "process.executable.path" in resource:  # else it is already gone
                self._resources[pid].update(resource)

    def _ended(self, pid: int) -> None:
        self._resources.pop(pid, None)
        if self._resources or self._adoptions:
            self.all_gone.clear()
        else:
            self.all_gone.set()

    def stop(self) -> None:
        for task in self._adoptions:
            task.cancel()
