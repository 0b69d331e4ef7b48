"""The one form between the kernel's ending of a call and its snapshot."""

import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Self

from ...bpf import layout
from ...bpf.layout import CallFlag, EndingFlag
from ...exporters.attributes import THRESHOLD_QUANTILE
from ...exporters.model import Attributes
from ...exporters.text import printable
from ..hardware.choice import Choice
from ..model.snapshot import (
    Call,
    CallgraphMode,
    Mode,
    Outcome,
    PtRecording,
    Region,
    Snapshot,
    Thread,
)
from ..targets.regions import ProcessFiles
from .arguments import argument_values, request_fields
from .attached import AttachedTrigger
from .record_set import RecordSet
from .thread_context import with_thread_context


@dataclass(frozen=True, slots=True)
class Capture:
    """All that a report needs, so that it outlasts its process and its trigger.

    The records are still in the kernel's format, which is cheap to queue.
    """

    records: RecordSet
    pt: PtRecording | None
    files: ProcessFiles
    resource: Callable[[], Attributes]
    max_spans: int
    threads: tuple[Thread, ...]
    # The rest is absent from a capture of a whole process.
    call: Call | None = None  # without what the records have yet to tell
    ending: layout.Ending | None = None
    on_refuted: Callable[[], None] | None = None
    estimated_events: tuple[int, ...] = ()  # by index

    @classmethod
    def of_call(
        cls,
        attached: AttachedTrigger,
        ending: layout.Ending,
        outcome: Outcome,
        records: RecordSet,
        pt: PtRecording | None,
    ) -> Self:
        call = _call(attached, ending, outcome)
        # Where the outer call is real, an inner one is just its recursion.
        on_refuted = None if ending.call.flags & CallFlag.INNER else attached.note_false_match
        files, resource, max_spans = attached.files, attached.resource, attached.trigger.max_spans
        return cls(
            records, pt, files, resource, max_spans, (call.thread,), call, ending, on_refuted
        )

    @property
    def size(self) -> int:
        pt = sum(len(buffer.data) for buffer in self.pt.buffers) if self.pt else 0
        return self.records.size + pt + 4096

    def snapshot(
        self, choice: Choice, include_kernel: bool, regions: tuple[Region, ...]
    ) -> tuple[Snapshot, int]:
        """Also returns how many records were overwritten before they could be read."""
        events = [counter.name for counter in choice.counters]
        records, call, ending = self.records, self.call, self.ending
        timed = call and call.outcome is not Outcome.SNAPSHOT
        gaps = records.gaps(_bounds(ending) if ending and timed else None)
        snapshot = Snapshot(
            choice.mode,
            choice.callgraph,
            regions,
            self.threads,
            records.samples(events, include_kernel, ending.after.counts if ending else ()),
            records.waits(include_kernel),
            self.pt,
            gaps=tuple((start, end) for start, end, _ in gaps),
            epoch_offset=time.time_ns() - time.monotonic_ns(),
            lbr_depth=choice.lbr_depth,
            estimated_events=tuple(events[index] for index in self.estimated_events),
        )
        if call and ending:
            call = replace(call, callers=records.callers(include_kernel))
            snapshot = replace(snapshot, call=_with_totals(call, ending, snapshot, events))
        return snapshot, sum(count for _, _, count in gaps)


def as_recorded(snapshot: Snapshot) -> Snapshot:
    """Not every thread has Intel PT or a usable LBR, and a trace says what it rests on."""
    if snapshot.pt and snapshot.interpreter:  # all that it saw is the interpreter's machinery
        snapshot = replace(snapshot, pt=None)
    if snapshot.callgraph.uses_lbr and not any(each.stack.branches for each in snapshot.samples):
        snapshot = replace(snapshot, callgraph=CallgraphMode.DWARF)
    return snapshot if snapshot.pt else replace(snapshot, mode=Mode.SAMPLING)


def _call(attached: AttachedTrigger, ending: layout.Ending, outcome: Outcome) -> Call:
    trigger, state = attached.trigger, ending.call
    call = Call(
        trigger.name,
        attached.function_at(state.function, state.start),
        Thread(ending.pid, ending.thread.tid, printable(ending.thread.name)),
        state.start,
        ending.time,
        outcome,
        attached.threshold_at(ending.time),
        attributes=argument_values(trigger.arguments, ending.arguments),
        request_fields=request_fields(trigger.arguments, ending.arguments),
        end_estimated=bool(ending.flags & EndingFlag.ESTIMATED),
    )
    if trigger.quantile:
        call = replace(call, attributes={**call.attributes, THRESHOLD_QUANTILE: trigger.quantile})
    call = with_thread_context(call, state.context)
    if outcome is Outcome.SNAPSHOT:
        return call
    return replace(
        call,
        return_address=state.return_address,
        stack_pointer=0 if ending.key.coroutine else state.position,
        function_address=state.function,
    )


def _bounds(ending: layout.Ending) -> dict[int, int]:
    bounds = {ending.call.before.records - 1: ending.call.start}
    if not ending.flags & EndingFlag.ESTIMATED and not ending.call.flags & CallFlag.LEFT:
        bounds[ending.after.records] = ending.time
    return bounds


def _with_totals(call: Call, ending: layout.Ending, snapshot: Snapshot, events: list[str]) -> Call:
    if call.outcome is Outcome.SNAPSHOT:
        times = [sample.time for sample in snapshot.samples]
        times += (wait.start for wait in snapshot.waits)
        call = replace(call, start=min(times, default=ending.time))
    if call.outcome is Outcome.SNAPSHOT or call.end_estimated or ending.call.flags & CallFlag.LEFT:
        return _totals_from_records(call, snapshot, events)
    before, after = ending.call.before, ending.after
    return replace(
        call,
        blocked=after.blocked - before.blocked,
        runnable=after.runnable - before.runnable,
        counts={name: after.counts[i] - before.counts[i] for i, name in enumerate(events)},
    )


def _totals_from_records(call: Call, snapshot: Snapshot, events: list[str]) -> Call:
    """For a stretch at whose ends the kernel did not read its totals."""
    waits = snapshot.waits
    counts = dict.fromkeys(events, 0)
    for sample in snapshot.samples:
        if sample.event:
            counts[sample.event] += sample.period
    return replace(
        call,
        blocked=sum(wait.woken - wait.start + wait.earlier_blocked for wait in waits),
        runnable=sum(wait.end - wait.woken + wait.earlier_runnable for wait in waits),
        counts=counts,
    )
