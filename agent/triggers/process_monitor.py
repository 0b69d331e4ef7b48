"""Applies the node's forks, execs and mappings to the watches that they concern."""

import asyncio
from collections.abc import Mapping
from typing import Self

from ...exporters import metrics as catalogue
from ...exporters.metrics import Metrics
from ..capture.flight_recorder import FlightRecorder
from ..capture.threads import ThreadHardware
from ..model.snapshot import Region
from ..perf.sideband import Exited, Lost, Named, Sideband, Started
from .events import (
    ChildForked,
    EventsLost,
    FilesChanged,
    ProcessEvents,
    ProgramReplaced,
    ProgramStarted,
)
from .watch import Watch

_CHECK_SECONDS = 0.5
_CHECKED_A_SECOND = 100


class ProcessMonitor:
    """After a read it waits for `pause` seconds, so that a busy node wakes it in batches."""

    def __init__(
        self,
        sideband: Sideband,
        watches: Mapping[int, Watch],
        history: FlightRecorder,
        hardware: ThreadHardware,
        metrics: Metrics,
        events: ProcessEvents,
        pause: float,
    ) -> None:
        self._events = events
        self._pause = pause
        self._sideband = sideband
        self._watches = watches
        self._history = history
        self._hardware = hardware
        self._metrics = metrics
        self._loop = asyncio.get_running_loop()
        self._timer: asyncio.TimerHandle | None = None

    def __enter__(self) -> Self:
        self._listen()
        self._check()
        return self

    def __exit__(self, *_: object) -> None:
        self._loop.remove_reader(self._sideband.fd)
        self._checking.cancel()
        if self._timer:
            self._timer.cancel()

    def _check(self) -> None:
        """No event tells that a file was unmapped, that its writer is done, or that it answers."""
        seconds = max(_CHECK_SECONDS, len(self._watches) / _CHECKED_A_SECOND)
        self._checking = self._loop.call_later(seconds, self._check)
        for watch in [watch for watch in self._watches.values() if watch.is_behind()]:
            self._events.emit(FilesChanged(watch.pid))

    def _listen(self) -> None:
        # Adding the reader can use up a wake-up, so look once more afterwards.
        self._loop.add_reader(self._sideband.fd, self._woken)
        self._woken()

    def _woken(self) -> None:
        if self.read():
            self._loop.remove_reader(self._sideband.fd)
            self._timer = self._loop.call_later(self._pause, self._listen)

    def read(self) -> bool:
        """Returns whether anything had happened."""
        changes = self._sideband.read(self._watches)
        grown: dict[Watch, None] = {}
        for change in changes:
            if isinstance(change, Lost):
                grown |= self._recover(change)
                continue
            self._announce(change)
            watch = self._watches.get(change.pid)
            if not watch or watch.execed or change.time < watch.image.since:
                continue
            if isinstance(change, Region):
                if watch.image.add(change):
                    grown[watch] = None
            else:
                self._thread_changed(watch, change)
        for watch in grown:
            self._events.emit(FilesChanged(watch.pid))
        return self._sideband.was_busy

    def _announce(self, change: Started | Named | Exited | Region) -> None:
        forked = isinstance(change, Started) and change.pid == change.tid
        if change.pid and (forked or (isinstance(change, Named) and change.by_exec)):
            self._events.emit_soon(ProgramStarted(change.pid))
        if forked and isinstance(change, Started) and change.parent_pid in self._watches:
            self._events.emit_soon(ChildForked(change.pid))

    def _thread_changed(self, watch: Watch, change: Started | Named | Exited) -> None:
        if isinstance(change, Started):
            self._history.inherit_name(change.pid, change.tid, change.parent_tid)
            self._hardware.add_thread(change.pid, change.tid)
        elif isinstance(change, Exited):
            self._hardware.remove_thread(change.tid)
            watch.image.note_exit(change.tid)
        else:
            self._history.name(change.pid, change.tid, change.name)
            if change.by_exec:
                watch.note_exec()
                self._events.emit(ProgramReplaced(watch.pid, change.time))

    def _recover(self, lost: Lost) -> dict[Watch, None]:
        self._metrics.add(catalogue.LOST_RECORDS, lost.records, reason="process_events")
        self._events.emit_soon(EventsLost())
        for watch in self._watches.values():
            watch.image.reread(lost.time)
        return dict.fromkeys(self._watches.values())
