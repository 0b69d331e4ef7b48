"""Tells the call tracker what the kernel says about calls, and collects what it asks for."""

import asyncio
import logging
import time
from collections.abc import Callable, Coroutine, Mapping
from functools import partial
from typing import TYPE_CHECKING, Any

from ...bpf import layout
from ...bpf.layout import CallFlag, EndingFlag
from ..capture.evidence import Evidence
from ..capture.history import History
from ..capture.recorder import Recorder
from ..capture.tracking import events, steps
from ..capture.tracking.events import CallId, Report, Verdict
from ..model.snapshot import Outcome, PtRecording
from ..targets import procfs
from ..triggers.arguments import argument_values
from ..triggers.attachment import Attachment
from ..triggers.watch import Probing, Watch
from .calls import Capture, Ended
from .following import Followed, Following, call_id
from .ledger import Ledger
from .reports import Collected, Reports

if TYPE_CHECKING:
    from ..capture.pt_recorder import PtRecorder

log = logging.getLogger(__name__)

_VERDICTS = {
    layout.Verdict.FAST: Verdict.FAST,
    layout.Verdict.SLOW: Verdict.SLOW,
    layout.Verdict.RATE_LIMITED: Verdict.RATE_LIMITED,
}


class Notices:
    def __init__(
        self,
        probing: Probing,
        recorder: Recorder,
        pt: "PtRecorder | None",
        history: History,
        ledger: Ledger,
        reports: Reports,
        watches: Mapping[int, Watch],
        spawn: Callable[[Coroutine[Any, Any, None]], asyncio.Task[None]],
    ) -> None:
        self.following = Following(
            probing.programs, recorder, probing.metrics, self._still_running, self._vanished
        )
        self._programs = probing.programs
        self._table = probing.table
        self._pt = pt
        self._history = history
        self._ledger = ledger
        self._reports = reports
        self._watches = watches
        self._spawn = spawn

    def read(self) -> bool:
        """Handles one batch. Returns whether there was any."""
        for event in (batch := self._programs.events.read()):
            if isinstance(event, layout.Ending):
                self._ended(event)
            elif isinstance(event, layout.NearingEvent):
                self._nearing(event.key)
            elif attachment := self._attachment(event.place.pid, event.place.trigger):
                watch = self._watches[event.place.pid]
                self._spawn(watch.probe_return_address(attachment.slot, event.place))
        return bool(batch)

    def drain(self) -> None:
        for _ in range(64):  # more than the ring holds, and yet an end in a storm
            if not self.read():
                return

    def _attachment(self, pid: int, index: int) -> Attachment | None:
        watch, slot = self._watches.get(pid), self._table.by_index.get(index)
        return watch.attachments.get(slot) if watch and slot else None

    def _freeze(self, pid: int, tid: int | None) -> PtRecording | None:
        return self._pt.snapshot(pid, tid) if self._pt else None

    def _tell(self, event: events.Event, collect: Callable[[], Collected] | None = None) -> None:
        for step in self._ledger.on(event):
            if isinstance(step, steps.Unfollow):
                self.following.release(step.call)
            elif isinstance(step, steps.Collect) and collect:
                try:
                    self._reports.add(step.report, collect())
                except Exception as error:
                    log.error("internal error, and a trace is lost: %r", error)
                    self._ledger.on(events.Failed(step.report))

    def _nearing(self, key: layout.StrandKey) -> None:
        if not (strand := self._programs.strands.get(key)):
            return
        for call in strand.calls:
            wanted = call.start and call.flags & CallFlag.FOLLOWED
            if wanted and (attachment := self._attachment(strand.pid, call.trigger)):
                followed = Followed.of(key, call, attachment)
                if self._ledger.on(events.Nearing(followed.id)):
                    self.following.follow(followed, strand)

    def _vanished(self, call: CallId) -> None:
        self._tell(events.Vanished(call))

    def process_gone(self, pid: int) -> None:
        self._tell(events.ProcessGone(pid))

    def _ended(self, ending: layout.Ending) -> None:
        call = call_id(ending.pid, ending.key, ending.call)
        attachment = self._attachment(ending.pid, ending.call.trigger)
        arguments = ending.arguments

        def collect() -> Collected:
            assert attachment
            # First, because PT's history lasts only milliseconds.
            pt = self._freeze(ending.pid, ending.thread.tid)
            outcome = Outcome(layout.EndReason(ending.outcome).name.lower())
            if outcome is Outcome.SNAPSHOT:
                evidence = self._history.evidence(ending.pid, call.task, ending.time)
            else:
                new = Followed.of(ending.key, ending.call, attachment)
                evidence = self.following.final_evidence(self.following.get(call) or new, ending)
            return self._collected(attachment, ending, outcome, arguments, evidence, pt)

        certain = not ending.flags & EndingFlag.UNCONFIRMED
        verdict = _VERDICTS[layout.Verdict(ending.verdict)]
        self._tell(events.Ended(call, ending.time, verdict, certain, bool(attachment)), collect)

    def _still_running(self, followed: Followed, strand: layout.Strand) -> None:
        now = time.monotonic_ns()
        if _present(followed, strand).flags & CallFlag.LEFT:
            return
        if self._programs.strands.claim_call(strand.key, followed.call.start):
            self._tell(
                events.Deadline(followed.id, now, certain=not followed.attachment.overdue),
                lambda: self._unended(followed, strand, Outcome.STILL_RUNNING, now),
            )

    def _unended(
        self, followed: Followed, strand: layout.Strand, outcome: Outcome, now: int
    ) -> Collected:
        pt = self._freeze(strand.pid, strand.tid) if strand.tid else None
        evidence, totals = self.following.evidence_so_far(followed, strand, now)
        call, tid = _present(followed, strand), strand.tid or strand.pid
        name = procfs.read(strand.pid, f"task/{tid}/comm").removesuffix("\n")
        ending = layout.Ending(
            key=strand.key,
            time=now,
            pid=strand.pid,
            thread=layout.Task(tid, name.encode(errors="surrogateescape")[:15]),
            call=call,
            after=totals,
        )
        arguments = self._programs.strands.arguments(strand.key, call.trigger)
        return self._collected(followed.attachment, ending, outcome, arguments, evidence, pt)

    def _collected(
        self,
        attachment: Attachment,
        ending: layout.Ending,
        outcome: Outcome,
        arguments: layout.Arguments | None,
        evidence: Evidence,
        pt: PtRecording | None,
    ) -> Collected:
        watch, trigger = self._watches[ending.pid], attachment.slot.trigger
        function = watch.function_at(attachment, ending.call.function, ending.call.start)
        values = argument_values(trigger.arguments, arguments)
        return Collected(
            Capture(evidence, Ended(attachment.slot, function, ending, outcome, values), pt=pt),
            watch.image.files,
            watch.resource,
            trigger.max_spans,
            # Where the outer call is real, an inner one is just its recursion.
            None if ending.call.flags & CallFlag.INNER else attachment.note_false_match,
        )

    def report_history(self, watch: Watch, max_spans: int) -> None:
        """One snapshot of the whole process."""
        pt = self._freeze(watch.pid, None)
        evidence = self._history.evidence(watch.pid, None, time.monotonic_ns())
        capture = Capture(evidence, threads=self._history.threads(watch.pid), pt=pt)
        self._reports.add(
            Report(), Collected(capture, watch.image.files, watch.resource, max_spans)
        )

    def end_goroutines(self, pid: int, when: int) -> None:
        """For a process that exited or exec'd at `when`. The kernel has no hook for their ends."""
        for strand in self._programs.strands.coroutines(pid):
            if not 0 < max(call.start for call in strand.calls) < when:
                continue
            for call in strand.calls:
                attachment = self._attachment(pid, call.trigger)
                if not attachment or not 0 < attachment.since <= call.start:
                    continue
                new = Followed.of(strand.key, call, attachment)
                followed = self.following.get(new.id) or new
                slow = when - call.start > (attachment.slot.trigger.slower_than or 0)
                self._tell(
                    events.Ended(new.id, when, Verdict.SLOW if slow else Verdict.FAST),
                    partial(self._unended, followed, strand, Outcome.EXITED, when),
                )
            self._programs.strands.forget(strand)


def _present(followed: Followed, strand: layout.Strand) -> layout.CallState:
    """The call as it is now."""
    call: layout.CallState = next(
        each for each in strand.calls if each.start == followed.call.start
    )
    return call
