"""Calls that are nearing their threshold: faster ticks, a breakpoint, and their records kept."""

import asyncio
import time
from collections.abc import Callable
from dataclasses import dataclass, field

from ...bpf import layout
from ...bpf.layout import CallFlag
from ...bpf.programs import Programs
from ...bpf.records import strand_id
from ...exporters import metrics as catalogue
from ...exporters.metrics import Metrics
from ..capture.evidence import Evidence
from ..capture.recorder import Recorder
from ..capture.tracking.events import CallId
from ..perf.event import PerfEvent
from ..triggers.attachment import Attachment
from ..triggers.overdue import catch_return

CALL_BYTES = 16 << 20
ALL_CALLS_BYTES = 64 << 20
_FAST_TICKS_SECONDS = 0.1  # by then the call has a thousand samples
_FIRST_HARVEST = 0.05
_SLOWEST_HARVEST = 0.4


def call_id(pid: int, key: layout.StrandKey, call: layout.CallState) -> CallId:
    return CallId(pid, strand_id(key), call.trigger, call.start, bool(call.flags & CallFlag.INNER))


@dataclass(eq=False)
class Followed:
    key: layout.StrandKey
    call: layout.CallState
    attachment: Attachment
    harvested_to: int
    next_record: int
    evidence: Evidence = field(default_factory=lambda: Evidence(CALL_BYTES))
    ticks: list[PerfEvent] = field(default_factory=list)
    breakpoint: PerfEvent | None = None
    timers: dict[str, asyncio.TimerHandle] = field(default_factory=dict)

    @classmethod
    def of(
        cls, key: layout.StrandKey, call: layout.CallState, attachment: Attachment
    ) -> "Followed":
        return cls(key, call, attachment, call.start, call.before.records)

    @property
    def id(self) -> CallId:
        return call_id(self.attachment.key.pid, self.key, self.call)

    def stop_ticks(self) -> None:
        while self.ticks:
            self.ticks.pop().close()


class Following:
    def __init__(
        self,
        programs: Programs,
        recorder: Recorder,
        metrics: Metrics,
        on_hang: Callable[[Followed, layout.Strand], None],
        on_vanished: Callable[[CallId], None],
    ) -> None:
        self._programs = programs
        self._recorder = recorder
        self._metrics = metrics
        self._on_hang = on_hang
        self._on_vanished = on_vanished
        self._calls: dict[CallId, Followed] = {}
        self._loop = asyncio.get_running_loop()

    def get(self, call: CallId) -> Followed | None:
        return self._calls.get(call)

    def follow(self, followed: Followed, strand: layout.Strand) -> None:
        self._calls[followed.id] = followed
        self._arm(followed, strand)
        later = self._loop.call_later
        if self._recorder.has_fast_ticks and strand.tid:
            followed.ticks = self._recorder.fast_ticks(strand.tid)
            followed.timers["ticks"] = later(_FAST_TICKS_SECONDS, followed.stop_ticks)
        self._harvest(followed, strand.cpus, strand.totals.records)
        followed.timers["look"] = later(_FIRST_HARVEST, self._look, followed, _FIRST_HARVEST)
        if after := followed.attachment.slot.trigger.still_running_after:
            delay = (followed.call.start + after - time.monotonic_ns()) / 1e9
            followed.timers["hang"] = later(delay, self._hang, followed)

    def _arm(self, followed: Followed, strand: layout.Strand) -> None:
        if followed.attachment.may_end_unseen and not followed.breakpoint:
            call = followed.call
            try:
                followed.breakpoint = catch_return(
                    self._programs, call.trigger, strand.tid, call.return_address
                )
            except ProcessLookupError:
                pass
            except OSError:  # a debugger has all four, perhaps
                self._metrics.add(catalogue.LOST_RECORDS, reason="breakpoint_refused")

    def arm_all(self, attachment: Attachment) -> None:
        """For calls whose return sites are about to lose their probes."""
        for followed in self._calls.values():
            if followed.attachment is attachment and (strand := self._strand(followed)):
                self._arm(followed, strand)

    def _strand(self, followed: Followed) -> layout.Strand | None:
        """Its state now, if the call is still going on."""
        strand = self._programs.strands.get(followed.key)
        calls = (call_id(strand.pid, strand.key, call) for call in strand.calls) if strand else ()
        return strand if followed.id in calls else None

    def _look(self, followed: Followed, interval: float) -> None:
        strand = self._strand(followed)
        if not strand or followed.attachment.since == 0:
            # Its ending is on the way, unless the kernel had no room for it.
            followed.timers["look"] = self._loop.call_later(1, self._on_vanished, followed.id)
            return
        idle = strand.totals.records == followed.next_record
        interval = min(2 * interval, _SLOWEST_HARVEST) if idle else _FIRST_HARVEST
        followed.evidence.limit = min(CALL_BYTES, ALL_CALLS_BYTES // len(self._calls))
        self._harvest(followed, strand.cpus, strand.totals.records)
        followed.timers["look"] = self._loop.call_later(interval, self._look, followed, interval)

    def _hang(self, followed: Followed) -> None:
        if (strand := self._strand(followed)) and followed.attachment.since:
            self._on_hang(followed, strand)

    def _harvest(self, followed: Followed, cpus: int, records: int, end: int = 2**64) -> None:
        if records == followed.next_record:
            return
        strand, start = strand_id(followed.key), followed.call.start
        followed.evidence.add(
            self._recorder.collect(
                cpus,
                followed.harvested_to,
                lambda record: record.strand == strand and start <= record.time <= end,
            )
        )
        # `cpus` says nothing of later records, and the last may not have been written yet.
        if (latest := followed.evidence.time_of(strand, records - 1)) is not None:
            followed.harvested_to, followed.next_record = latest, records

    def evidence_so_far(
        self, followed: Followed, strand: layout.Strand, now: int
    ) -> tuple[Evidence, layout.Totals]:
        """Of a call that has not ended, the wait that it is in included."""
        self._harvest(followed, strand.cpus, strand.totals.records, now)
        evidence = followed.evidence.only(strand_id(followed.key), now)
        totals = layout.Totals.from_buffer_copy(strand.totals)
        if (wait := strand.wait).start:
            record = self._programs.strands.current_wait(strand, now)
            evidence.add([record])
            woken = layout.RecordHeader.from_buffer_copy(record).wait.woken
            totals.blocked += woken - wait.start
            totals.runnable += now - woken
            totals.records += 1
        return evidence, totals

    def release(self, call: CallId) -> None:
        followed = self._calls.pop(call)
        followed.stop_ticks()
        if followed.breakpoint:
            followed.breakpoint.close()
        for timer in followed.timers.values():
            timer.cancel()

    def final_evidence(self, followed: Followed, ending: layout.Ending) -> Evidence:
        # The callers' record bears the time of the end, although a later tick may precede it.
        followed.harvested_to = min(followed.harvested_to, ending.time)
        self._harvest(followed, ending.cpus, ending.after.records, ending.sent)
        return followed.evidence.only(strand_id(ending.key), ending.time, sent=ending.sent)
