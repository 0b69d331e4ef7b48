"""All that is known of one call or thread, sampled and exact evidence joined."""

from array import array
from collections import Counter
from dataclasses import dataclass

from ..model.call_events import FLAG_BITS, LEAVE, CallEvents, Frame
from ..model.snapshot import Call, Snapshot, Wait
from .evidence import Evidence, Sighting
from .exact_credits import exact_credits
from .paths import FrameIndex
from .pt.splice import splice, with_waits
from .runs import absorb_remaining_waits, cut_into_runs
from .sampled import Credits, between, sampled_events
from .states import blocked_frame, runnable_frame

_NEVER = 2**63


@dataclass(frozen=True, slots=True)
class History:
    start: int
    end: int
    calls: CallEvents  # below the root
    credits: Credits
    counts: list[Sighting]  # the counters' samples, in order of time


def call_history(
    snapshot: Snapshot, call: Call, evidence: Evidence, exact: CallEvents | None, index: FrameIndex
) -> History:
    end = max(call.start, call.end)
    credits: Counter[tuple[int, str | None]] = Counter()
    sampled_until = 0

    def sampled(until: int) -> CallEvents:
        nonlocal sampled_until
        sampled_until = until if until < end else _NEVER
        part = _part(evidence, 0, sampled_until)
        runs = cut_into_runs(part, snapshot.gaps, call.start, until)
        if until >= end:
            absorb_remaining_waits(runs, call.blocked, call.runnable)
        calls, earned = sampled_events(runs, part, index)
        credits.update(earned)
        return calls

    if not exact:
        return History(call.start, end, sampled(end), credits, evidence.counts)
    calls = splice(call, _with_waits(exact, evidence), sampled).events
    rest = _part(evidence, sampled_until, _NEVER)
    credits.update(exact_credits(calls, rest.ticks + rest.counts, index.frames))
    return History(call.start, end, calls, credits, evidence.counts)


def thread_history(
    snapshot: Snapshot, evidence: Evidence, exact: CallEvents | None, index: FrameIndex
) -> History:
    """Samples explain the time before and after what Intel PT holds."""

    def sampled(part: Evidence, start: int, end: int) -> tuple[CallEvents, Credits]:
        return sampled_events(cut_into_runs(part, snapshot.gaps, start, end), part, index)

    times = evidence.bounds()
    if not exact:
        start, end = min(times), max(times)
        return History(start, end, *sampled(evidence, start, end), evidence.counts)
    first, last = exact.events[0], exact.events[-2]
    start, end = min([first, *times]), max([last, *times])
    exact = _with_waits(exact, evidence)
    during = _part(evidence, first, last + 1)
    calls, credits = _joined(
        sampled(_part(evidence, 0, first), start, first),
        (exact, exact_credits(exact, during.ticks + during.counts, index.frames)),
        sampled(_part(evidence, last + 1, _NEVER), last, end),
    )
    return History(start, end, calls, credits, evidence.counts)


def _part(evidence: Evidence, start: int, stop: int) -> Evidence:
    ticks, counts = between(evidence.ticks, start, stop), between(evidence.counts, start, stop)
    return Evidence(ticks, counts, evidence.waits)


def _with_waits(exact: CallEvents, evidence: Evidence) -> CallEvents:
    def frames_of(wait: Wait) -> tuple[Frame, Frame]:
        return blocked_frame(wait), runnable_frame(wait)

    return with_waits(exact, [wait for wait, _ in evidence.waits], frames_of)


def _joined(
    before: tuple[CallEvents, Credits],
    exact: tuple[CallEvents, Credits],
    after: tuple[CallEvents, Credits],
) -> tuple[CallEvents, Credits]:
    """The exact events are by far the most, so it is the others whose frames are renumbered."""
    frames = list(exact[0].frames)
    events = array("q")
    credits: Counter[tuple[int, str | None]] = Counter()
    for part in before, exact, after:
        calls, earned = part
        for (position, event), amount in earned.items():
            credits[position + len(events) // 2 if position >= 0 else -1, event] += amount
        events += calls.events if part is exact else _renumbered(calls, frames)
    return CallEvents(frames, events), credits


def _renumbered(calls: CallEvents, frames: list[Frame]) -> "array[int]":
    """Adds the frames of `calls` to `frames`."""
    shift = len(frames) << FLAG_BITS
    frames += calls.frames
    events = calls.events[:]
    events[1::2] = array("q", (code if code == LEAVE else code + shift for code in events[1::2]))
    return events
