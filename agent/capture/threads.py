"""Hardware state that belongs to a process's threads: PT buffers, and saved LBR stacks."""

import asyncio
from typing import TYPE_CHECKING

from ...bpf.programs import Programs
from ...bpf.records import StrandId, strand_id
from ...exporters import metrics as catalogue
from ...exporters.metrics import Metrics
from ..model.snapshot import PtRecording
from ..perf.event import PerfEvent
from ..targets.procfs import thread_ids
from .pt_allotment import PtAllotment, PtScope
from .recorder import Recorder

if TYPE_CHECKING:
    from .pt_recorder import PtRecorder

_ALLOTTING_SECONDS = 0.5
_KEYS_A_TURN = 64  # between which the event loop may freeze a ring


class ThreadHardware:
    def __init__(
        self,
        programs: Programs,
        recorder: Recorder,
        pt: "PtRecorder | None",
        lbr: bool,
        metrics: Metrics,
    ) -> None:
        self._strands = programs.strands
        self._lbr_processes = programs.lbr_processes
        self._recorder = recorder
        self._pt = pt
        self._allotment = PtAllotment(pt) if pt else None
        self._lbr = lbr
        self._metrics = metrics
        self._lbr_events: dict[int, list[PerfEvent]] = {}
        self._uncovered = 0

    @property
    def ring_bytes(self) -> int:
        return self._pt.ring_bytes if self._pt else 0

    def add_process(self, pid: int) -> None:
        if self._lbr:
            events = (self._recorder.keep_lbr(tid) for tid in thread_ids(pid))
            self._lbr_events[pid] = [event for each in events for event in each]
            self._lbr_processes.add(pid)

    def release_unused_lbr(self) -> None:
        """Saving it costs a process something at each switch."""
        for pid in [pid for pid in self._lbr_events if pid not in self._lbr_processes]:
            for event in self._lbr_events.pop(pid):
                event.close()

    def set_scope(self, pid: int, scope: PtScope) -> None:
        if self._allotment:
            self._allotment.set_scope(pid, scope)
            self._count_uncovered()

    def remove_process(self, pid: int) -> None:
        self.set_scope(pid, PtScope.NOTHING)
        self._lbr_processes.discard(pid)
        self.release_unused_lbr()

    def add_thread(self, pid: int, tid: int) -> None:
        if self._allotment:
            self._allotment.add_thread(pid, tid)
            self._count_uncovered()

    def remove_thread(self, tid: int) -> None:
        if self._allotment:
            self._allotment.remove_thread(tid)

    def follow(self, pid: int, tid: int) -> None:
        if self._allotment:
            self._count_uncovered(not self._allotment.follow(pid, tid))

    def unfollow(self, tid: int) -> None:
        if self._allotment:
            self._allotment.unfollow(tid)

    def freeze(self, pid: int, tid: int | None) -> PtRecording | None:
        """Intel PT's history of one thread, or of all that have any."""
        return self._pt.snapshot(pid, tid) if self._pt else None

    def _count_uncovered(self, turned_away: int = 0) -> None:
        uncovered = len(self._pt.uncovered) if self._pt else 0
        more, self._uncovered = max(0, uncovered - self._uncovered), uncovered
        self._metrics.add(catalogue.LOST_RECORDS, more + turned_away, reason="pt_thread_uncovered")

    async def keep_draining(self, seconds: float) -> None:
        while self._pt:
            self._pt.drain()
            await asyncio.sleep(seconds)

    async def keep_allotting(self) -> None:
        """The kernel keeps a strand for each thread that entered a trigger, and sends no news."""
        known: set[StrandId] = set()
        while self._allotment:
            await asyncio.sleep(_ALLOTTING_SECONDS)
            if not self._allotment.is_short:
                continue
            earlier, known = known, set()
            for key in self._strands:
                known.add(strand_id(key))
                is_new = not key.coroutine and strand_id(key) not in earlier
                if is_new and (strand := self._strands.get(key)):
                    self._allotment.entered(strand.pid, strand.tid)
                if is_new or not len(known) % _KEYS_A_TURN:
                    await asyncio.sleep(0)
            self._count_uncovered()
