"""Tells the call tracker what the kernel says about calls, and captures what it asks for."""

import logging
import time
from collections.abc import Callable
from dataclasses import replace
from functools import partial

from ...bpf import layout
from ...bpf.layout import CallFlag, EndingFlag, Verdict
from ...bpf.programs import Programs
from ...bpf.socket_layout import is_request
from ...exporters.metrics import Metrics
from ...exporters.model import Attributes
from ..model.snapshot import Outcome, Region
from ..targets import procfs
from ..targets.regions import ProcessFiles
from .attached import AttachedTrigger, FindTrigger
from .capture import Capture
from .flight_recorder import FlightRecorder
from .followed_threads import FollowedThreads
from .following import FollowedCall, Following, call_id
from .holders import holder_records
from .ledger import Ledger
from .normal_calls import SAMPLE_BYTES
from .recorder import Recorder
from .reports import Reports
from .request_pt import with_pt
from .threads import ThreadHardware
from .tracking import events, steps
from .tracking.events import CallId, Report

log = logging.getLogger(__name__)

_OUTCOMES = {reason.value: Outcome[reason.name] for reason in layout.EndReason}
# Only a sample shows that its counter takes turns, and a short call may fall between two turns.
_SHARING_MARGIN = 10**9


class Dispatcher:
    def __init__(
        self,
        programs: Programs,
        recorder: Recorder,
        hardware: ThreadHardware,
        flight_recorder: FlightRecorder,
        ledger: Ledger,
        reports: Reports,
        metrics: Metrics,
        find_trigger: FindTrigger,
    ) -> None:
        threads = FollowedThreads(recorder, hardware)
        self.following = Following(
            programs, recorder, threads, metrics, self._still_running, self._vanished
        )
        self._events = programs.events
        self._strands = programs.strands
        self._triggers = programs.triggers
        self._collect_holders = recorder.collect_holders
        self._shared_counters = programs.shared_counters
        self._freeze = hardware.freeze
        self._flight_recorder = flight_recorder
        self._ledger = ledger
        self._reports = reports
        self._find_trigger = find_trigger

    def read(self) -> bool:
        """Handles one batch of the kernel's events. Returns whether there was any."""
        for event in (batch := self._events.read()):
            if isinstance(event, layout.Ending):
                self._ended(event)
            elif isinstance(event, layout.NearingEvent):
                self._nearing(event.key)
            elif attached := self._find_trigger(event.place.pid, event.place.trigger):
                attached.probe_return_address(event.place.address)
        return bool(batch)

    def drain(self) -> None:
        for _ in range(64):  # more than the ring holds, and yet an end in a storm
            if not self.read():
                return

    def process_gone(self, pid: int) -> None:
        self._tell(events.ProcessGone(pid))
        self._reports.process_gone(pid)

    def report_process(
        self, pid: int, files: ProcessFiles, resource: Callable[[], Attributes], max_spans: int
    ) -> None:
        """One snapshot of the whole process."""
        pt = self._freeze(pid, None)
        records = self._flight_recorder.records(pid, None, time.monotonic_ns())
        threads = self._flight_recorder.threads(pid)
        self._report(Report(), Capture(records, pt, files, resource, max_spans, threads))

    def end_coroutines(self, pid: int, when: int) -> None:
        """For a process that exited or exec'd at `when`. The kernel has no hook for their ends."""
        for strand in self._strands.coroutines(pid):
            # The news of an exec comes late, and by then the new program may have calls of its own.
            if 0 < max(call.start for call in strand.calls) < when:
                for call in strand.calls:
                    self._exited(strand, call, when)
                self._strands.forget(strand)

    def end_requests(self, pid: int, when: int) -> None:
        """Likewise for the requests that it had not answered."""
        for strand in self.following.requests.unanswered(pid):
            for call in strand.calls:
                self._exited(strand, call, when)

    def _tell(self, event: events.Event, capture: Callable[[], Capture] | None = None) -> None:
        for step in self._ledger.on(event):
            if isinstance(step, steps.Unfollow):
                self.following.release(step.call)
            elif isinstance(step, steps.Collect) and capture:
                try:
                    self._report(step.report, capture())
                except Exception as error:
                    log.error("internal error, and a trace is lost: %r", error)
                    self._ledger.on(events.Failed(step.report))

    def _report(self, report: Report, capture: Capture) -> None:
        call = capture.call
        since = call.start - _SHARING_MARGIN if call and call.outcome is not Outcome.SNAPSHOT else 0
        scaled = self._shared_counters.scaled_since(since)
        self._reports.add(report, replace(capture, estimated_events=scaled))

    def _nearing(self, key: layout.StrandKey) -> None:
        if not (strand := self._strands.get(key)):
            return
        for call in strand.calls:
            wanted = call.start and call.flags & CallFlag.FOLLOWED
            if wanted and (attached := self._find_trigger(strand.pid, call.trigger)):
                followed = FollowedCall.of(strand.pid, key, call, attached)
                if self._ledger.on(events.Nearing(followed.id)):
                    self.following.follow(followed, strand)

    def _vanished(self, call: CallId) -> None:
        self._tell(events.Vanished(call))

    def _ended(self, ending: layout.Ending) -> None:
        call = call_id(ending.pid, ending.key, ending.call)
        attached = self._find_trigger(ending.pid, ending.call.trigger)

        def capture() -> Capture:
            assert attached
            # First, because PT's history lasts only milliseconds.
            pt = self._freeze(ending.pid, ending.thread.tid)
            if is_request(ending.key):
                return self._with_holders(with_pt(self._capture_request(attached, ending), pt))
            outcome = _OUTCOMES[ending.outcome]
            if outcome is Outcome.SNAPSHOT:
                records = self._flight_recorder.records(ending.pid, call.task, ending.time)
            else:
                new = FollowedCall.of(ending.pid, ending.key, ending.call, attached)
                records = self.following.final_records(self.following.get(call) or new, ending)
            return self._with_holders(Capture.of_call(attached, ending, outcome, records, pt))

        if ending.flags & EndingFlag.SAMPLED:
            if attached:
                self._sample(call, attached, ending)
            if not ending.call.flags & CallFlag.FOLLOWED:
                return
        certain = not ending.flags & EndingFlag.UNCONFIRMED
        verdict = Verdict(ending.verdict)
        self._tell(events.Ended(call, ending.time, verdict, certain, bool(attached)), capture)

    def _capture_request(self, attached: AttachedTrigger, ending: layout.Ending) -> Capture:
        new = FollowedCall.of(ending.pid, ending.key, ending.call, attached)
        followed = self.following.get(new.id) or new
        return self.following.requests.capture(followed, ending, Outcome.RETURNED)

    def _sample(self, call: CallId, attached: AttachedTrigger, ending: layout.Ending) -> None:
        if is_request(ending.key):
            sample = self._capture_request(attached, ending)
        else:
            new = FollowedCall.of(ending.pid, ending.key, ending.call, attached)
            records = self.following.final_records(self.following.get(call) or new, ending)
            sample = Capture.of_call(attached, ending, Outcome.RETURNED, records, None)
        if sample.records.shrink(SAMPLE_BYTES) and self._reports.normal_calls.add(sample):
            self._triggers.sample_afresh(call.trigger)

    def _still_running(self, followed: FollowedCall, strand: layout.Strand) -> None:
        now = time.monotonic_ns()
        if followed.state_in(strand).flags & CallFlag.LEFT:
            return
        if self._strands.claim_call(strand.key, followed.id.start):
            self._tell(
                events.Deadline(followed.id, now, certain=not followed.attached.overdue),
                partial(self._capture_open_call, followed, strand, Outcome.STILL_RUNNING, now),
            )

    def _exited(self, strand: layout.Strand, call: layout.CallState, when: int) -> None:
        attached = self._find_trigger(strand.pid, call.trigger)
        if not attached or not 0 < attached.since <= call.start:
            return
        new = FollowedCall.of(strand.pid, strand.key, call, attached)
        followed = self.following.get(new.id) or new
        threshold = attached.threshold_at(when)
        slow = threshold is not None and when - call.start > threshold
        self._tell(
            events.Ended(new.id, when, Verdict.SLOW if slow else Verdict.FAST),
            partial(self._capture_open_call, followed, strand, Outcome.EXITED, when),
        )

    def _capture_open_call(
        self, followed: FollowedCall, strand: layout.Strand, outcome: Outcome, now: int
    ) -> Capture:
        """The kernel has sent no ending, so this makes the one that it would send now."""
        pt = self._freeze(strand.pid, strand.tid) if strand.tid else None
        records, totals = self.following.records_so_far(followed, strand, now)
        tid = strand.tid or strand.pid
        name = procfs.read(strand.pid, f"task/{tid}/comm").removesuffix("\n")
        ending = layout.Ending(
            key=strand.key,
            time=now,
            pid=strand.pid,
            thread=layout.Task(tid, name.encode(errors="surrogateescape")[:15]),
            call=followed.state_in(strand),
            after=totals,
        )
        if is_request(strand.key):
            ending.request = self.following.requests.so_far(followed, now)
            return self._with_holders(self.following.requests.capture(followed, ending, outcome))
        ending.arguments = self._strands.arguments(strand.key, followed.id.trigger)
        return self._with_holders(Capture.of_call(followed.attached, ending, outcome, records, pt))

    def _with_holders(self, capture: Capture) -> Capture:
        def regions_of(pid: int) -> list[Region]:
            """Of a fork. If it is gone already, the caller's own are the nearest there are."""
            fork = capture.ending and self._find_trigger(pid, capture.ending.call.trigger)
            return (fork.files if fork else capture.files).regions

        waits = capture.records.wait_headers()
        capture.records.add_holders(holder_records(waits, self._collect_holders, regions_of))
        return capture
