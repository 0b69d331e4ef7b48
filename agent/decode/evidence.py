"""What was seen of each thread, with every stack reduced to a path as it is read."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field, replace
from itertools import pairwise
from operator import attrgetter
from statistics import median_low
from typing import NamedTuple

from ..model.snapshot import Sample, Snapshot, Wait
from .paths import Path
from .stacks import StackReader
from .wait_places import inferred_place, sampled_place

ThreadKey = tuple[int, int]  # pid, tid

# Later times come only from damaged files. This leaves room to add the epoch's offset.
_TIME_LIMIT = 2**62


@dataclass(slots=True)  # not frozen, which would triple the cost of making one
class Sighting:
    """A sample, without its stack's bytes."""

    time: int
    path: Path
    period: int
    event: str | None = None


class LocatedWait(NamedTuple):
    wait: Wait
    path: Path | None


@dataclass(frozen=True, slots=True)
class Evidence:
    """Each list is in order of time."""

    ticks: list[Sighting] = field(default_factory=list)
    counts: list[Sighting] = field(default_factory=list)
    waits: list[LocatedWait] = field(default_factory=list)
    inferred: list[int] = field(default_factory=list)  # the sleeps whose paths are a guess

    def with_guesses_cut_at(self, frames: Collection[int]) -> "Evidence":
        """A guessed sleep stays in those calls, but is blamed on nothing that they call."""
        waits = list(self.waits)
        for index in self.inferred:
            wait, path = waits[index].wait, waits[index].path or ()
            depth = max((at for at, frame in enumerate(path, 1) if frame in frames), default=0)
            waits[index] = LocatedWait(wait, path[:depth])
        return replace(self, waits=waits)

    def bounds(self) -> list[int]:
        """Times that include the first and the last."""
        times = [each[end].time for each in (self.ticks, self.counts) if each for end in (0, -1)]
        return times + [time for wait, _ in self.waits for time in (wait.start, wait.end)]


def gather(
    snapshot: Snapshot, samples: Iterable[Sample], stacks: StackReader
) -> dict[ThreadKey, Evidence]:
    """A call's evidence all goes under the call's thread, since a goroutine moves about."""
    owner = snapshot.call and (snapshot.call.thread.pid, snapshot.call.thread.tid)
    threads: dict[ThreadKey, Evidence] = defaultdict(Evidence)
    for sample in samples:
        time, pid, tid = sample.time, sample.pid, sample.tid
        if not 0 <= time < _TIME_LIMIT:
            stacks.errors["bad_time"] += 1
            continue
        evidence = threads[owner or (pid, tid)]
        path = stacks.path(pid, tid, sample.stack, time)
        sighting = Sighting(time, path, sample.period, sample.event)
        (evidence.ticks if sample.event is None else evidence.counts).append(sighting)
    for wait in sorted(snapshot.waits, key=attrgetter("start")):
        if not 0 <= wait.start <= wait.end < _TIME_LIMIT:
            stacks.errors["bad_time"] += 1
            continue
        where = stacks.path(wait.pid, wait.tid, wait.stack, wait.start) if wait.stack else None
        threads[owner or (wait.pid, wait.tid)].waits.append(LocatedWait(wait, where))
    for evidence in threads.values():
        evidence.ticks.sort(key=attrgetter("time"))
        evidence.counts.sort(key=attrgetter("time"))
        _fill_in_periods(evidence.ticks)
        if not owner:
            _place_waits(evidence, stacks.errors)
    return dict(threads)


def _place_waits(evidence: Evidence, errors: Counter[str]) -> None:
    """A wait outside every call would cut in two the call that it is in."""
    since = 0
    for index, (wait, path) in enumerate(evidence.waits):
        if path is None:
            path = sampled_place(wait, since, evidence.counts)
        if path is None:
            path = inferred_place(wait, evidence.ticks)
            if path and wait.woken > wait.start:  # a preemption strikes where the thread ran
                errors["wait_without_stack"] += 1
                evidence.inferred.append(index)
        evidence.waits[index] = LocatedWait(wait, path)
        since = wait.end


def _fill_in_periods(ticks: list[Sighting]) -> None:
    if len(ticks) > 1 and not all(tick.period for tick in ticks):
        usual = median_low(later.time - earlier.time for earlier, later in pairwise(ticks))
        for tick in ticks:
            tick.period = tick.period or usual
