"""Calls that are nearing their threshold: faster ticks, a breakpoint, and their records kept."""

import asyncio
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Self

from ...bpf import layout
from ...bpf.layout import CallFlag
from ...bpf.programs import Programs
from ...bpf.records import header_of, strand_id
from ...bpf.rings import RingKind
from ...bpf.socket_layout import is_request
from ...exporters import metrics as catalogue
from ...exporters.metrics import Metrics
from ..perf.event import PerfEvent
from ..perf.rings import OverwritingRing
from .attached import AttachedTrigger
from .followed_threads import FollowedThreads, working_thread
from .record_set import RecordSet
from .recorder import Recorder, writers
from .requests import Requests
from .tracking.events import CallId

CALL_BYTES = 16 << 20
ALL_CALLS_BYTES = 64 << 20
_FIRST_COPY = 0.05
_SLOWEST_COPY = 0.4
_MANY_CALLS = 256  # beyond this, as with long polls, each is looked at less often


def call_id(pid: int, key: layout.StrandKey, call: layout.CallState) -> CallId:
    return CallId(pid, strand_id(key), call.trigger, call.start, bool(call.flags & CallFlag.INNER))


@dataclass(eq=False)
class FollowedCall:
    id: CallId
    key: layout.StrandKey
    return_address: int
    attached: AttachedTrigger
    copied_to: int  # the time up to which its records have been copied out of the rings
    next_record: int
    records: RecordSet = field(default_factory=lambda: RecordSet(CALL_BYTES))
    breakpoint: PerfEvent | None = None
    was_rescued: bool = False  # since it was last looked at
    timers: dict[str, asyncio.TimerHandle] = field(default_factory=dict)

    @classmethod
    def of(
        cls, pid: int, key: layout.StrandKey, call: layout.CallState, attached: AttachedTrigger
    ) -> Self:
        call_is = call_id(pid, key, call)
        return cls(call_is, key, call.return_address, attached, call.start, call.before.records)

    def state_in(self, strand: layout.Strand) -> layout.CallState:
        call: layout.CallState = next(each for each in strand.calls if each.start == self.id.start)
        return call


class Following:
    def __init__(
        self,
        programs: Programs,
        recorder: Recorder,
        threads: FollowedThreads,
        metrics: Metrics,
        on_hang: Callable[[FollowedCall, layout.Strand], None],
        on_vanished: Callable[[CallId], None],
    ) -> None:
        self._programs = programs
        self._recorder = recorder
        self._threads = threads
        self._metrics = metrics
        self.requests = Requests(programs, recorder)
        self._on_hang = on_hang
        self._on_vanished = on_vanished
        self._calls: dict[CallId, FollowedCall] = {}
        self._loop = asyncio.get_running_loop()
        recorder.rings[RingKind.FOLLOWED].on_filling = self._rescue

    def get(self, call: CallId) -> FollowedCall | None:
        return self._calls.get(call)

    def follow(self, followed: FollowedCall, strand: layout.Strand) -> None:
        self._calls[followed.id] = followed
        self._keep_rings()
        self._arm(followed, strand)
        later = self._loop.call_later
        self._threads.add(followed.id, working_thread(self._programs, strand))
        self._copy_records(followed, strand.cpus, strand.totals.records)
        followed.timers["look"] = later(_FIRST_COPY, self._look, followed, _FIRST_COPY)
        if after := followed.attached.trigger.still_running_after:
            delay = (followed.id.start + after - time.monotonic_ns()) / 1e9
            followed.timers["hang"] = later(delay, self._hang, followed)

    def _keep_rings(self) -> None:
        for kind in (RingKind.FOLLOWED, RingKind.HOLDERS):
            self._recorder.rings[kind].is_needed = bool(self._calls)

    def _rescue(self, ring: OverwritingRing, added: int) -> None:
        """A ring that fills fast cannot wait until its calls are next looked at."""
        found = writers(ring, added) if self._calls else set()
        pids = {pid for pid, _ in found} if len(self._calls) <= _MANY_CALLS else ()
        for call, followed in self._calls.items():
            # A request's records are those of whichever threads work for it.
            may_own = call.pid in pids and is_request(followed.key)
            if (may_own or (call.pid, call.task) in found) and (strand := self._strand(followed)):
                self._copy_records(followed, strand.cpus, strand.totals.records)
                followed.was_rescued = True

    def _arm(self, followed: FollowedCall, strand: layout.Strand) -> None:
        if not followed.breakpoint:
            try:
                catch_return = followed.attached.catch_return
                followed.breakpoint = catch_return(strand.tid, followed.return_address)
            except ProcessLookupError:
                pass
            except OSError:  # a debugger has all four, perhaps
                self._metrics.add(catalogue.LOST_RECORDS, reason="breakpoint_refused")

    def arm_all(self, pid: int, trigger: int) -> None:
        """For calls whose return sites are about to lose their probes."""
        for call, followed in self._calls.items():
            is_live = (call.pid, call.trigger) == (pid, trigger) and followed.attached.since
            if is_live and (strand := self._strand(followed)):
                self._arm(followed, strand)

    def _strand(self, followed: FollowedCall) -> layout.Strand | None:
        """Its state now, if the call is still going on."""
        strand = self._programs.strands.get(followed.key)
        calls = (call_id(strand.pid, strand.key, call) for call in strand.calls) if strand else ()
        return strand if followed.id in calls else None

    def _look(self, followed: FollowedCall, interval: float) -> None:
        strand = self._strand(followed)
        if not strand or followed.attached.since == 0:
            # Its ending is on the way, unless the kernel had no room for it.
            followed.timers["look"] = self._loop.call_later(1, self._on_vanished, followed.id)
            return
        idle = strand.totals.records == followed.next_record and not followed.was_rescued
        followed.was_rescued = False
        self._threads.add(followed.id, working_thread(self._programs, strand))
        interval = min(2 * interval, _SLOWEST_COPY) if idle else _FIRST_COPY
        followed.records.limit = min(CALL_BYTES, ALL_CALLS_BYTES // len(self._calls))
        self._copy_records(followed, strand.cpus, strand.totals.records)
        delay = interval * max(1, len(self._calls) / _MANY_CALLS)
        followed.timers["look"] = self._loop.call_later(delay, self._look, followed, interval)

    def _hang(self, followed: FollowedCall) -> None:
        if (strand := self._strand(followed)) and followed.attached.since:
            self._on_hang(followed, strand)

    def _copy_records(
        self, followed: FollowedCall, cpus: int, written: int, end: int = 2**64
    ) -> None:
        if is_request(followed.key):  # which has no records of its own, and is idle at 0
            followed.next_record = int(self.requests.copy_records(followed))
            return
        if written == followed.next_record:
            return
        strand, start = strand_id(followed.key), followed.id.start
        followed.records.add(
            self._recorder.collect(
                cpus,
                followed.copied_to,
                lambda record: record.strand == strand and start <= record.time <= end,
            )
        )
        # `cpus` says nothing of later records, and the last may not have been written yet.
        if (latest := followed.records.time_of(strand, written - 1)) is not None:
            followed.copied_to, followed.next_record = latest, written

    def records_so_far(
        self, followed: FollowedCall, strand: layout.Strand, now: int
    ) -> tuple[RecordSet, layout.Totals]:
        """Of a call that has not ended, the wait that it is in included."""
        self._copy_records(followed, strand.cpus, strand.totals.records, now)
        records = followed.records.only(strand_id(followed.key), now)
        totals = layout.Totals.from_buffer_copy(strand.totals)
        if (wait := strand.wait).start:
            record = self._programs.strands.current_wait(strand, now)
            records.add([record])
            woken = header_of(record).wait.woken
            totals.blocked += woken - wait.start
            totals.runnable += now - woken
            totals.records += 1
        return records, totals

    def release(self, call: CallId) -> None:
        followed = self._calls.pop(call)
        self._keep_rings()
        self._threads.release(call)
        if followed.breakpoint:
            followed.breakpoint.close()
        for timer in followed.timers.values():
            timer.cancel()

    def final_records(self, followed: FollowedCall, ending: layout.Ending) -> RecordSet:
        # The callers' record bears the time of the end, although a later tick may precede it.
        followed.copied_to = min(followed.copied_to, ending.time)
        self._copy_records(followed, ending.cpus, ending.after.records, ending.sent)
        return followed.records.only(strand_id(ending.key), ending.time, sent=ending.sent)
