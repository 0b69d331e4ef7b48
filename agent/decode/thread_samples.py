"""Each thread's samples and waits, with every stack reduced to a path as it is read."""

from bisect import bisect_left, bisect_right
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field, replace
from itertools import chain, pairwise
from operator import attrgetter
from statistics import median_low

from ..model.snapshot import Sample, Snapshot, Wait
from ..perf.event_names import SWITCH_EVENTS
from .paths import Path, shared_prefix
from .rare_paths import shortened
from .room import Room
from .stacks import StackReader
from .states import OTHER_FRAME
from .waits import explained

ThreadKey = tuple[int, int]  # pid, tid

# Later times come only from damaged files. This leaves room to add the epoch's offset.
_TIME_LIMIT = 2**62
_RAREST = 1000  # a stack with one sample in this many is never cut short
_TIME = attrgetter("time")


@dataclass(slots=True)  # not frozen, which would triple the cost of making one
class SymbolizedSample:
    """A sample, without its stack's bytes."""

    time: int
    path: Path
    period: int
    event: str | None = None

    @property
    def weight(self) -> int:
        return 1 if self.event is None else self.period


@dataclass(frozen=True, slots=True)
class ThreadSamples:
    """Each list is in order of time."""

    ticks: list[SymbolizedSample] = field(default_factory=list)
    counts: list[SymbolizedSample] = field(default_factory=list)
    waits: list[tuple[Wait, Path | None]] = field(default_factory=list)
    inferred: list[int] = field(default_factory=list)  # the sleeps whose paths are a guess

    def between(self, start: int, stop: int) -> "ThreadSamples":
        """The samples from `start` up to but not including `stop`, and all the waits."""
        ticks, counts = (
            each[bisect_left(each, start, key=_TIME) : bisect_left(each, stop, key=_TIME)]
            for each in (self.ticks, self.counts)
        )
        return ThreadSamples(ticks, counts, self.waits)

    def with_guesses_cut_at(self, frames: Collection[int]) -> "ThreadSamples":
        """A guessed sleep stays in those calls, but is blamed on nothing that they call."""
        waits = list(self.waits)
        for index in self.inferred:
            wait, guess = waits[index]
            path = guess or ()
            depth = max((at for at, frame in enumerate(path, 1) if frame in frames), default=0)
            waits[index] = wait, path[:depth]
        return replace(self, waits=waits)

    def bounds(self) -> list[int]:
        """Times that include the first and the last."""
        times = [each[end].time for each in (self.ticks, self.counts) if each for end in (0, -1)]
        return times + [time for wait, _ in self.waits for time in (wait.start, wait.end)]


def gather(
    snapshot: Snapshot, samples: Iterable[Sample], stacks: StackReader, room: Room
) -> dict[ThreadKey, ThreadSamples]:
    """A call's samples all go under the call's thread, since a coroutine moves about."""
    owner = snapshot.call and (snapshot.call.thread.pid, snapshot.call.thread.tid)
    threads: dict[ThreadKey, ThreadSamples] = defaultdict(ThreadSamples)
    limit = room.stack_frames
    for sample in samples:
        time, pid, tid = sample.time, sample.pid, sample.tid
        if not 0 <= time < _TIME_LIMIT:
            stacks.errors["bad_time"] += 1
            continue
        thread = threads[owner or (pid, tid)]
        path = stacks.path(pid, tid, sample.stack, time)
        symbolized = SymbolizedSample(time, path, sample.period, sample.event)
        (thread.ticks if sample.event is None else thread.counts).append(symbolized)
        if stacks.held_frames > limit:
            limit = _shorten_rare(threads.values(), stacks, room)
    for wait in sorted(snapshot.waits, key=attrgetter("start")):
        if not 0 <= wait.start <= wait.end < _TIME_LIMIT:
            stacks.errors["bad_time"] += 1
            continue
        where = stacks.path(wait.pid, wait.tid, wait.stack, wait.start) if wait.stack else None
        threads[owner or (wait.pid, wait.tid)].waits.append((explained(wait, where, stacks), where))
    for thread in threads.values():
        thread.ticks.sort(key=_TIME)
        thread.counts.sort(key=_TIME)
        _fill_in_periods(thread.ticks)
        if not owner:
            _place_waits(thread, stacks.errors)
    return dict(threads)


def _shorten_rare(threads: Collection[ThreadSamples], stacks: StackReader, room: Room) -> int:
    """Returns how many frames may be held before this is done again."""
    samples = [sample for each in threads for sample in chain(each.ticks, each.counts)]
    counts = Counter(sample.path for sample in samples)
    triggers = {at for at, frame in enumerate(stacks.index.frames) if room.is_trigger(frame)}
    other, fewest = stacks.index.number(OTHER_FRAME), 2
    while True:
        short = shortened(counts, fewest, other, triggers)
        stacks.hold_only(short.values())
        if 2 * stacks.held_frames <= room.stack_frames or 4 * fewest * _RAREST > len(samples):
            break
        fewest *= 4
    for sample in samples:
        sample.path = short[sample.path]
    return max(room.stack_frames, 2 * stacks.held_frames)


def _place_waits(thread: ThreadSamples, errors: Counter[str]) -> None:
    """A wait outside every call would cut in two the call that it is in."""
    since = 0
    for index, (wait, path) in enumerate(thread.waits):
        if path is None:
            path = _sampled_place(wait, since, thread.counts)
        if path is None:
            path = inferred_place(wait, thread.ticks)
            if path and wait.woken > wait.start:  # a preemption strikes where the thread ran
                errors["wait_without_stack"] += 1
                thread.inferred.append(index)
        thread.waits[index] = wait, path
        since = wait.end


def _sampled_place(wait: Wait, since: int, counts: list[SymbolizedSample]) -> Path | None:
    """The stack of the switch itself, if one was sampled after the wait that ended at `since`."""
    at = bisect_right(counts, wait.start, key=_TIME)
    if at and counts[at - 1].time >= since and counts[at - 1].event in SWITCH_EVENTS:
        return counts[at - 1].path
    return None


def inferred_place(wait: Wait, ticks: list[SymbolizedSample]) -> Path:
    """The calls that were open in the samples on both sides of it."""
    after = bisect_right(ticks, wait.start, key=_TIME)
    return shared_prefix(ticks[after - 1].path, ticks[after].path) if 0 < after < len(ticks) else ()


def _fill_in_periods(ticks: list[SymbolizedSample]) -> None:
    if len(ticks) > 1 and not all(tick.period for tick in ticks):
        usual = median_low(later.time - earlier.time for earlier, later in pairwise(ticks))
        for tick in ticks:
            tick.period = tick.period or usual
