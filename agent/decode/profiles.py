"""The profile of a call or of a thread, from its samples and what Intel PT saw of it."""

from array import array
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace

from ...exporters.attributes import ESTIMATED_EVENTS
from ..model.call_events import CallEvents, Frame
from ..model.profile import Profile, SelfCounts
from ..model.snapshot import Call, Outcome, Snapshot, Thread, Wait, thread_call
from .exact_counts import exact_counts
from .paths import FrameIndex
from .pt.splice import splice, with_waits
from .pt.turn import from_turn
from .room import BoundedEvents, Room
from .runs import absorb_remaining_waits, cut_into_runs
from .sampled import sampled_events
from .states import blocked_frame, kinds_of, runnable_frame, times_of
from .thread_samples import ThreadSamples

_NEVER = 2**63

_Part = tuple[CallEvents, SelfCounts]


def call_profile(
    snapshot: Snapshot,
    call: Call,
    samples: ThreadSamples,
    exact: CallEvents | None,
    index: FrameIndex,
    room: Room,
) -> Profile:
    end = max(call.start, call.end)
    counts: Counter[tuple[int, str | None]] = Counter()
    sampled_until = 0
    bounded = BoundedEvents(room)

    def sampled(until: int) -> CallEvents:
        nonlocal sampled_until
        sampled_until = until if until < end else _NEVER
        part = samples.between(0, sampled_until)
        runs = cut_into_runs(part, snapshot.gaps, call.start, until)
        if until >= end:
            absorb_remaining_waits(runs, call.blocked, call.runnable)
        calls, its_counts = sampled_events(runs, part, index, bounded)
        counts.update(its_counts)
        return calls

    cut = call
    if exact and snapshot.pt and (turn_start := snapshot.pt.turn_start):
        exact = from_turn(exact, turn_start, _stacks_newest_first(samples, index))
        cut = replace(call, outcome=Outcome.SNAPSHOT)  # it has no frame, and keeps all the callers
    if exact and exact.events:
        timeline = splice(cut, _with_waits(exact, samples), sampled).events
        counts.update(exact_counts(timeline, samples.between(sampled_until, _NEVER), index.frames))
    else:
        timeline = sampled(end)
    profile = _profile(snapshot, replace(call, end=end), samples, timeline, counts)
    return replace(profile, is_folded=bounded.is_folded)


def thread_profile(
    snapshot: Snapshot,
    thread: Thread,
    samples: ThreadSamples,
    exact: CallEvents | None,
    index: FrameIndex,
    room: Room,
) -> Profile:
    """Samples explain the time before and after what Intel PT holds."""

    parts: list[BoundedEvents] = []

    def sampled(part: ThreadSamples, start: int, end: int) -> _Part:
        parts.append(BoundedEvents(room))
        runs = cut_into_runs(part, snapshot.gaps, start, end)
        return sampled_events(runs, part, index, parts[-1])

    times = samples.bounds()
    if exact:
        first, last = exact.events[0], exact.events[-2]
        start, end = min([first, *times]), max([last, *times])
        exact = _with_waits(exact, samples)
        timeline, counts = _joined(
            sampled(samples.between(0, first), start, first),
            (exact, exact_counts(exact, samples.between(first, last + 1), index.frames)),
            sampled(samples.between(last + 1, _NEVER), last, end),
        )
    else:
        start, end = min(times), max(times)
        timeline, counts = sampled(samples, start, end)
    profile = _profile(snapshot, thread_call(thread, start, end), samples, timeline, counts)
    return replace(profile, is_folded=any(each.is_folded for each in parts))


def _profile(
    snapshot: Snapshot, call: Call, samples: ThreadSamples, timeline: CallEvents, counts: SelfCounts
) -> Profile:
    if snapshot.estimated_events:
        marked = {ESTIMATED_EVENTS: " ".join(snapshot.estimated_events)}
        call = replace(call, attributes={**call.attributes, **marked})
    return Profile(
        call,
        snapshot.mode,
        snapshot.callgraph,
        snapshot.epoch_offset,
        timeline,
        times_of(timeline.events, kinds_of(timeline.frames), call.end - call.start),
        counts,
        [(sample.time, sample.event or "", sample.period) for sample in samples.counts],
    )


def _stacks_newest_first(samples: ThreadSamples, index: FrameIndex) -> Iterator[list[Frame]]:
    paths = [(tick.time, tick.path) for tick in samples.ticks]
    paths += ((wait.start, path) for wait, path in samples.waits if path)
    return ([index.frames[number] for number in path] for _, path in sorted(paths, reverse=True))


def _with_waits(exact: CallEvents, samples: ThreadSamples) -> CallEvents:
    def frames_of(wait: Wait) -> tuple[Frame, Frame]:
        return blocked_frame(wait), runnable_frame(wait)

    return with_waits(exact, [wait for wait, _ in samples.waits], frames_of)


def _joined(before: _Part, exact: _Part, after: _Part) -> _Part:
    """The exact events are by far the most, so it is the others whose frames are renumbered."""
    frames = list(exact[0].frames)
    events = array("q")
    counts: Counter[tuple[int, str | None]] = Counter()
    for part in before, exact, after:
        calls, its_counts = part
        for (position, event), amount in its_counts.items():
            counts[position + len(events) // 2 if position >= 0 else -1, event] += amount
        events += calls.events if part is exact else calls.renumbered(frames)
    return CallEvents(frames, events), counts
