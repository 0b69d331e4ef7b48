"""Begins and ends watches."""

import asyncio
import logging
import time
from collections.abc import Mapping, Sequence

from ...exporters import metrics as catalogue
from ..capture.dispatcher import Dispatcher
from ..errors import TailsnapError
from ..targets.program_age import RecentStarts
from .coroutines import AbandonedCoroutines
from .events import (
    FilesChanged,
    ProcessEvent,
    ProcessEvents,
    ProgramReplaced,
    ProgramStarted,
    WatchEnded,
)
from .image import Image
from .process_monitor import ProcessMonitor
from .recording import RecordingControl
from .services import Services
from .tasks import Tasks
from .watch import Watch, WatchRequest
from .watches import Watches

log = logging.getLogger(__name__)

# The kernel ends the calls that were going on a little after it tells of an exec.
_AFTER_EXEC_SECONDS = 0.05


class Lifetimes:
    """`max_spans` is for a snapshot without a trigger."""

    def __init__(
        self,
        services: Services,
        watches: Watches,
        monitor: ProcessMonitor,
        dispatcher: Dispatcher,
        recording: RecordingControl,
        abandoned: AbandonedCoroutines,
        events: ProcessEvents,
        tasks: Tasks,
        max_spans: int,
    ) -> None:
        self.watches = watches.by_pid
        self._services = services
        self._table = watches
        self._monitor = monitor
        self._dispatcher = dispatcher
        self._recording = recording
        self._abandoned = abandoned
        self._events = events
        self._tasks = tasks
        self._max_spans = max_spans
        self._starts = RecentStarts()

    async def watch(
        self, request: WatchRequest, *, about_to_run: Sequence[str] = (), quietly: bool = False
    ) -> Mapping[str, TailsnapError]:
        """Makes these the process's triggers, and returns why any could not be attached."""
        self._monitor.read()
        watch = self.watches.get(request.pid)
        if watch and (watch.execed or not watch.image.is_alive() or request.is_empty):
            self.end(watch)
            watch = None
        if request.is_empty:
            return {}
        try:
            watch = watch or self._begin(request, Image(request.pid, about_to_run))
        except (ProcessLookupError, FileNotFoundError):
            return {}
        except OSError as error:
            return self._unreachable(request, error)
        self._dispatcher.drain()
        watch.renew(request)
        # Shielded, because a probe that is being opened cannot be called back.
        await asyncio.shield(self.reconcile(watch, quietly=quietly))
        return watch.failures.by_trigger

    def _begin(self, request: WatchRequest, image: Image) -> Watch:
        began = None if image.awaits_exec else self._starts.times.get(image.pid)
        watch = Watch(self._services, image, request, began)
        self._table.add(watch)
        asyncio.get_running_loop().add_reader(image.pidfd, self.end, watch)
        self._recording.add(watch)
        return watch

    def _unreachable(self, request: WatchRequest, error: OSError) -> Mapping[str, TailsnapError]:
        cause = f"cannot inspect process {request.pid}: {error.strerror}"
        log.warning("%s", cause)
        for name in request.triggers:
            self._services.metrics.add(catalogue.ATTACH_ERRORS, trigger=name, reason="no_access")
        return dict.fromkeys(request.triggers, TailsnapError(cause, reason="no_access"))

    def reconcile(self, watch: Watch, *, quietly: bool = False) -> asyncio.Task[None]:
        return self._tasks.spawn(self._reconcile(watch, quietly))

    async def _reconcile(self, watch: Watch, quietly: bool) -> None:
        if not watch.ended:
            self._recording.prepare(watch)
            await watch.reconcile(quietly=quietly)
            if watch.has_coroutines and not watch.follows_coroutines:
                self._abandoned.note(watch.pid)
        self._recording.settle()

    def on_event(self, event: ProcessEvent) -> None:
        match event:
            case ProgramStarted(pid):
                self._starts.note(pid)
            case FilesChanged(pid):
                self.reconcile(self.watches[pid], quietly=True)
            case ProgramReplaced(pid, when):
                watch = self.watches[pid]
                if watch.has_coroutines:
                    self._dispatcher.end_coroutines(pid, when)
                if watch.execed:
                    asyncio.get_running_loop().call_later(_AFTER_EXEC_SECONDS, self.end, watch)

    def end(self, watch: Watch) -> None:
        if watch.ended:
            return
        self._monitor.read()
        self._dispatcher.drain()
        if watch.request.whole and not watch.image.awaits_exec:
            self._dispatcher.report_process(
                watch.pid, watch.image.files, watch.resource, self._max_spans
            )
        if not watch.image.is_alive():
            self._dispatcher.end_requests(watch.pid, time.monotonic_ns())
        if watch.has_coroutines and not watch.image.is_alive():
            self._dispatcher.end_coroutines(watch.pid, time.monotonic_ns())
        elif watch.has_coroutines:
            self._abandoned.note(watch.pid)
        watch.stop()
        self._table.remove(watch)
        asyncio.get_running_loop().remove_reader(watch.image.pidfd)
        self._dispatcher.process_gone(watch.pid)
        self._recording.remove(watch)
        self._tasks.spawn(watch.close())
        self._recording.settle()
        self._events.emit(WatchEnded(watch.pid))

    def end_all(self) -> None:
        for watch in list(self.watches.values()):
            self.end(watch)
