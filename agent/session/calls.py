"""From what the kernel says of a call, and its records, to a snapshot."""

import time
from dataclasses import dataclass, field, replace

from ...bpf import layout
from ...bpf.layout import CallFlag, EndingFlag
from ...exporters.model import Attributes
from ...exporters.text import printable
from ..capture.evidence import Evidence
from ..hardware.choice import Choice
from ..model.snapshot import Call, Outcome, PtRecording, Region, Snapshot, Thread
from ..triggers.table import Slot


@dataclass(frozen=True, slots=True)
class Ended:
    """A call that is over, or is to be reported although it is not."""

    slot: Slot
    function: str
    ending: layout.Ending
    outcome: Outcome
    attributes: Attributes = field(default_factory=dict)


@dataclass(frozen=True, slots=True)
class Capture:
    """Everything for one snapshot, still in the kernel's formats, which are cheap to queue."""

    evidence: Evidence
    ended: Ended | None = None
    threads: tuple[Thread, ...] = ()
    pt: PtRecording | None = None

    @property
    def size(self) -> int:
        pt = sum(len(buffer.data) for buffer in self.pt.buffers) if self.pt else 0
        return self.evidence.size + pt + 4096

    def snapshot(
        self, choice: Choice, include_kernel: bool, regions: tuple[Region, ...]
    ) -> tuple[Snapshot, int]:
        """Also returns how many records were overwritten before they could be read."""
        events = [counter.name for counter in choice.counters]
        ending = self.ended.ending if self.ended else None
        found = self.evidence.findings(
            events, include_kernel, ending.after.counts if ending else ()
        )
        timed = self.ended and self.ended.outcome is not Outcome.SNAPSHOT
        gaps = self.evidence.gaps(_bounds(ending) if ending and timed else None)
        snapshot = Snapshot(
            choice.mode,
            choice.callgraph,
            regions,
            self.threads,
            found.samples,
            tuple(found.waits),
            self.pt,
            gaps=tuple((start, end) for start, end, _ in gaps),
            epoch_offset=time.time_ns() - time.monotonic_ns(),
            lbr_depth=choice.lbr_depth,
        )
        if self.ended:
            call = replace(_call(self.ended, snapshot, events), callers=found.callers)
            snapshot = replace(snapshot, call=call, threads=(call.thread,))
        return snapshot, sum(count for _, _, count in gaps)


def _bounds(ending: layout.Ending) -> dict[int, int]:
    bounds = {ending.call.before.records - 1: ending.call.start}
    if not ending.flags & EndingFlag.ESTIMATED and not ending.call.flags & CallFlag.LEFT:
        bounds[ending.after.records] = ending.time
    return bounds


def _call(ended: Ended, snapshot: Snapshot, events: list[str]) -> Call:
    ending, trigger = ended.ending, ended.slot.trigger
    state, before, after = ending.call, ending.call.before, ending.after
    thread = Thread(ending.pid, ending.thread.tid, printable(ending.thread.name))
    call = Call(
        trigger.name,
        ended.function,
        thread,
        state.start,
        ending.time,
        ended.outcome,
        trigger.slower_than,
        attributes=ended.attributes,
        end_estimated=bool(ending.flags & EndingFlag.ESTIMATED),
    )
    if ended.outcome is Outcome.SNAPSHOT:
        times = [sample.time for sample in snapshot.samples]
        times += (wait.start for wait in snapshot.waits)
        call = replace(call, start=min(times, default=ending.time))
    else:
        call = replace(
            call,
            return_address=state.return_address,
            stack_pointer=0 if ending.key.coroutine else state.position,
            function_address=state.function,
        )
    if ended.outcome is Outcome.SNAPSHOT or call.end_estimated or state.flags & CallFlag.LEFT:
        return _totals_from_records(call, snapshot, events)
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
