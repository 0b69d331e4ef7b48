"""Hardware state that belongs to a process's threads: PT buffers, and saved LBR stacks."""

import asyncio
from typing import TYPE_CHECKING

from ...exporters import metrics as catalogue
from ...exporters.metrics import Metrics
from ..perf.event import PerfEvent
from ..targets.procfs import thread_ids
from .recorder import Recorder

if TYPE_CHECKING:
    from .pt_recorder import PtRecorder


class ThreadHardware:
    def __init__(
        self, recorder: Recorder, pt: "PtRecorder | None", lbr: bool, metrics: Metrics
    ) -> None:
        self._recorder = recorder
        self._pt = pt
        self._lbr = lbr
        self._metrics = metrics
        self._lbr_events: dict[int, list[PerfEvent]] = {}
        self._uncovered = 0

    @property
    def ring_bytes(self) -> int:
        return self._pt.ring_bytes if self._pt else 0

    def add_process(self, pid: int) -> None:
        if self._pt:
            self._pt.add_process(pid)
            self._count_uncovered()
        if self._lbr:
            events = (self._recorder.keep_lbr(tid) for tid in thread_ids(pid))
            self._lbr_events[pid] = [event for each in events for event in each]

    def remove_process(self, pid: int) -> None:
        if self._pt:
            self._pt.remove_process(pid)
        for event in self._lbr_events.pop(pid, ()):
            event.close()

    def add_thread(self, pid: int, tid: int) -> None:
        if self._pt:
            self._pt.add_thread(pid, tid)
            self._count_uncovered()

    def remove_thread(self, tid: int) -> None:
        if self._pt:
            self._pt.remove_thread(tid)

    def _count_uncovered(self) -> None:
        uncovered = len(self._pt.uncovered) if self._pt else 0
        more, self._uncovered = max(0, uncovered - self._uncovered), uncovered
        self._metrics.add(catalogue.LOST_RECORDS, more, reason="pt_thread_uncovered")

    async def keep_draining(self, seconds: float) -> None:
        while self._pt:
            self._pt.drain()
            await asyncio.sleep(seconds)
