"""What the kernel says about calls, turned into reports."""

import asyncio
import time
from collections.abc import Callable, Coroutine, Mapping
from ctypes import c_uint32, c_uint64
from typing import TYPE_CHECKING, Any

from ...bpf import layout
from ...bpf.layout import CallFlag, NoticeKind, Verdict
from ..capture.evidence import Evidence
from ..capture.recorder import Recorder
from ..capture.records import StrandId, strand_id
from ..capture.snapshot import Outcome, PtRecording
from ..capture.strands import forget_goroutine, goroutines_before
from ..targets import procfs
from ..triggers.arguments import argument_values
from ..triggers.attachment import Attachment
from .calls import Capture, Ended
from .following import Followed, Following
from .history import History
from .reports import Report, Reports
from .watch import Probing, Watch

if TYPE_CHECKING:
    from ..capture.pt_recorder import PtRecorder


class Notices:
    def __init__(
        self,
        probing: Probing,
        recorder: Recorder,
        pt: "PtRecorder | None",
        history: History,
        reports: Reports,
        watches: Mapping[int, Watch],
        spawn: Callable[[Coroutine[Any, Any, None]], asyncio.Task[None]],
    ) -> None:
        self.following = Following(probing.programs, recorder, probing.metrics, self._still_running)
        self._programs = probing.programs
        self._table = probing.table
        self._pt = pt
        self._history = history
        self._reports = reports
        self._watches = watches
        self._spawn = spawn
        self._drains = 0
        self._arguments: dict[tuple[StrandId, int], layout.Arguments] = {}

    def read(self) -> bool:
        """Handles one batch. Returns whether there was any."""
        messages = self._programs.notices.read()
        if messages and self._programs.notices.was_emptied:
            self._drains += 1
            self._programs.drains[c_uint32(0)] = c_uint64(self._drains)
        for message in messages:
            if message[0] == NoticeKind.ENDED:
                self._ended(layout.Ending.from_buffer_copy(message))
            elif message[0] == NoticeKind.NEARING:
                self.following.notice(layout.Notice.from_buffer_copy(message).key, self._attachment)
            elif message[0] == NoticeKind.ARGUMENTS:
                arguments = layout.Arguments.from_buffer_copy(message)
                self._arguments[strand_id(arguments.strand), arguments.trigger] = arguments
            else:
                place = layout.Notice.from_buffer_copy(message).place
                if attachment := self._attachment(place.pid, place.trigger):
                    watch = self._watches[place.pid]
                    self._spawn(watch.probe_return_address(attachment.slot, place))
        return bool(messages)

    def drain(self) -> None:
        for _ in range(64):  # more than the ring holds, and yet an end in a storm
            if not self.read():
                return

    def _attachment(self, pid: int, index: int) -> Attachment | None:
        watch, slot = self._watches.get(pid), self._table.by_index.get(index)
        return watch.attachments.get(slot) if watch and slot else None

    def _freeze(self, pid: int, tid: int | None) -> PtRecording | None:
        return self._pt.snapshot(pid, tid) if self._pt else None

    def _ended(self, ending: layout.Ending) -> None:
        slot = self._table.by_index.get(ending.call.trigger)
        attachment = self._attachment(ending.pid, ending.call.trigger)
        admitted = ending.verdict == Verdict.ADMITTED and attachment is not None
        has_room = slot is not None and self._reports.has_room(slot.trigger.name)
        # First, because PT's history lasts only milliseconds.
        pt = self._freeze(ending.pid, ending.thread.tid) if admitted and has_room else None
        followed = self.following.release(ending.key, ending.call)
        arguments = self._arguments.pop((strand_id(ending.key), ending.call.trigger), None)
        if ending.verdict == Verdict.FAST or not slot:
            return
        ledger = None if followed and followed.reported else slot.trigger.name
        outcome = Outcome(layout.OUTCOMES[ending.outcome])
        if ending.verdict == Verdict.RATE_LIMITED:
            self._reports.refuse(ledger, "rate_limited")
        elif not attachment:
            self._reports.refuse(ledger, "detached")
        elif not has_room:
            self._reports.refuse(ledger, "queue_full")
        else:
            if outcome is Outcome.SNAPSHOT:
                evidence = self._history.evidence(ending.pid, strand_id(ending.key), ending.time)
            else:
                followed = followed or Followed.of(ending.key, ending.call, attachment)
                evidence = self.following.final_evidence(followed, ending)
            self._report(attachment, ending, outcome, arguments, evidence, pt, ledger)

    def _report(
        self,
        attachment: Attachment,
        ending: layout.Ending,
        outcome: Outcome,
        arguments: layout.Arguments | None,
        evidence: Evidence,
        pt: PtRecording | None,
        ledger: str | None,
    ) -> None:
        watch, trigger = self._watches[ending.pid], attachment.slot.trigger
        function = watch.function_at(attachment, ending.call.function, ending.call.start)
        values = argument_values(trigger.arguments, arguments)
        ended = Ended(attachment.slot, function, ending, outcome, values)
        self._reports.add(
            Report(
                Capture(evidence, ended, pt=pt),
                watch.image.files,
                watch.resource,
                trigger.max_spans,
                ledger,
                # Where the outer call is real, an inner one is just its recursion.
                None if ending.call.flags & CallFlag.INNER else attachment.note_impostor,
            )
        )

    def _still_running(self, followed: Followed, strand: layout.Strand) -> None:
        self._report_unended(followed, strand, Outcome.STILL_RUNNING, time.monotonic_ns())
        followed.reported = True

    def _report_unended(
        self, followed: Followed, strand: layout.Strand, outcome: Outcome, now: int
    ) -> None:
        attachment = followed.attachment
        ledger = None if followed.reported else attachment.slot.trigger.name
        [call] = (each for each in strand.calls if each.start == followed.call.start)
        if call.flags & CallFlag.LEFT:
            return
        if not self._reports.has_room(ledger):
            self._reports.refuse(ledger, "queue_full")
            return
        if not self._table.take_allowance(attachment.slot, now):
            self._reports.refuse(ledger, "rate_limited")
            return
        pt = self._freeze(strand.pid, strand.tid) if strand.tid else None
        evidence, totals = self.following.evidence_so_far(followed, strand, now)
        tid = strand.tid or strand.pid
        name = procfs.read(strand.pid, f"task/{tid}/comm").removesuffix("\n")
        ending = layout.Ending(
            key=strand.key,
            time=now,
            pid=strand.pid,
            thread=layout.Task(tid, name.encode(errors="surrogateescape")[:15]),
            flags=layout.EndingFlag.UNCONFIRMED if attachment.overdue else 0,
            call=call,
            after=totals,
        )
        arguments = self._programs.call_arguments.get(layout.ArgumentKey(strand.key, call.trigger))
        self._report(attachment, ending, outcome, arguments, evidence, pt, ledger)

    def report_history(self, watch: Watch, max_spans: int) -> None:
        """One snapshot of the whole process."""
        pt = self._freeze(watch.pid, None)
        evidence = self._history.evidence(watch.pid, None, time.monotonic_ns())
        capture = Capture(evidence, threads=self._history.threads(watch.pid), pt=pt)
        self._reports.add(Report(capture, watch.image.files, watch.resource, max_spans, None))

    def end_goroutines(self, pid: int, when: int) -> None:
        """For a process that exited or exec'd at `when`. The kernel has no hook for their ends."""
        for strand in goroutines_before(self._programs, pid, when):
            for call in strand.calls:
                attachment = self._attachment(pid, call.trigger)
                if not attachment or not 0 < attachment.since <= call.start:
                    continue
                followed = self.following.release(strand.key, call)
                if when - call.start > (attachment.slot.trigger.slower_than or 0):
                    followed = followed or Followed.of(strand.key, call, attachment)
                    self._report_unended(followed, strand, Outcome.EXITED, when)
            forget_goroutine(self._programs, strand)
