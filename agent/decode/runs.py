"""A thread's time, cut into runs on the CPU by its waits and by gaps in the record."""

from bisect import bisect_left, bisect_right
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import pairwise
from operator import attrgetter, itemgetter

from ...exporters.attributes import BLOCKED, RUNNABLE
from ..model.snapshot import Wait
from .paths import Path
from .thread_samples import SymbolizedSample, ThreadSamples, inferred_place

_TIME = attrgetter("time")


@dataclass(frozen=True, slots=True)
class Pause:
    """A recorded wait or, without one, a stretch whose records were lost."""

    start: int
    end: int
    wait: Wait | None = None
    path: Path = ()


@dataclass(slots=True)
class Run:
    start: int
    end: int
    before: Pause | None
    after: Pause | None
    ticks: list[SymbolizedSample] = field(default_factory=list)
    # Short waits within it that were timed but not recorded: (stack, state, length).
    short_waits: list[tuple[Path, str, int]] = field(default_factory=list)

    @property
    def on_cpu(self) -> int:
        return self.end - self.start - sum(length for _, _, length in self.short_waits)

    def absorb(self, path: Path, state: str, length: int) -> int:
        """Takes as much of `length` as fits, and says how much that was."""
        length = min(length, self.on_cpu)
        if length <= 0:
            return 0
        self.short_waits.append((path, state, length))
        return length

    def intervals(self) -> list[int]:
        """The CPU time before each tick, and after the last.

        The short waits come out of the intervals that are longer than their ticks explain.
        """
        times = [self.start, *map(_TIME, self.ticks), self.end]
        intervals = [later - earlier for earlier, later in pairwise(times)]
        if waited := self.end - self.start - self.on_cpu:
            halves = [0, *(tick.period // 2 for tick in self.ticks), 0]
            expected = map(sum, pairwise(halves))
            excess = [max(0, a - b) for a, b in zip(intervals, expected, strict=True)]
            from_excess = min(waited, sum(excess))
            intervals = _reduced(intervals, from_excess, excess)
            intervals = _reduced(intervals, waited - from_excess, intervals)
        return intervals


def _reduced(values: list[int], amount: int, weights: list[int]) -> list[int]:
    """`values` less exactly `amount`, shared out in proportion to `weights`."""
    total, result = sum(weights), []
    for value, weight in zip(values, weights, strict=True):
        share = amount * weight // total if weight else 0
        amount, total = amount - share, total - weight
        result.append(value - share)
    return result


def cut_into_runs(
    samples: ThreadSamples, gaps: Sequence[tuple[int, int]], start: int, end: int
) -> list[Run]:
    """Runs, some of no length, with exactly one pause between each and the next."""
    runs = [Run(start, end, None, None)]
    for pause in _pauses(samples, _merged(gaps), start, end):
        last = runs[-1]
        last.end, last.after = pause.start, pause
        if pause.wait:
            # A short wait is recorded with a chance in proportion to its length, so the
            # recorded one's stack is a fair sample of those before it.
            last.absorb(pause.path, BLOCKED, pause.wait.earlier_blocked)
            last.absorb(pause.path, RUNNABLE, pause.wait.earlier_runnable)
        runs.append(Run(pause.end, end, pause, None))
    taken = 0
    for run in runs:
        first = bisect_left(samples.ticks, run.start, taken, key=_TIME)
        taken = bisect_right(samples.ticks, run.end, first, key=_TIME)
        run.ticks = samples.ticks[first:taken]
    return runs


def absorb_remaining_waits(runs: list[Run], blocked: int, runnable: int) -> None:
    """Makes the waits add up to the totals measured for the call. The rest have no stack."""
    missing = {BLOCKED: blocked, RUNNABLE: runnable}
    lost = 0
    for run in runs:
        for _, state, length in run.short_waits:
            missing[state] -= length
        if (pause := run.after) and pause.wait:
            missing[BLOCKED] -= woken(pause) - pause.start
            missing[RUNNABLE] -= pause.end - woken(pause)
        elif pause:
            lost += pause.end - pause.start
    for state, length in missing.items():
        # What the gaps may hide is already shown, as unknown.
        hidden = max(0, min(length, lost))
        length, lost = length - hidden, lost - hidden
        # The latest first: a wait is unrecorded because none came after to report it.
        for run in reversed(runs):
            unexplained = run.on_cpu - sum(tick.period for tick in run.ticks)
            length -= run.absorb((), state, min(length, unexplained))
        for run in reversed(runs):
            length -= run.absorb((), state, length)


def woken(pause: Pause) -> int:
    assert pause.wait
    return min(max(pause.wait.woken, pause.start), pause.end)


def _pauses(
    samples: ThreadSamples, gaps: list[tuple[int, int]], start: int, end: int
) -> Iterator[Pause]:
    """A wait is known exactly, so it wins over a gap that overlaps it."""
    for wait, path in samples.waits:
        pause_start, pause_end = max(wait.start, start), min(wait.end, end)
        if pause_start < pause_end:
            yield from _gaps_within(gaps, start, pause_start)
            where = _likely_path(wait, samples.ticks) if path is None else path
            yield Pause(pause_start, pause_end, wait, where)
            start = pause_end
    yield from _gaps_within(gaps, start, end)


def _likely_path(wait: Wait, ticks: list[SymbolizedSample]) -> Path:
    """Preemption strikes within the code that was running. A thread may block anywhere."""
    return () if wait.woken > wait.start or wait.held_up_as else inferred_place(wait, ticks)


def _merged(gaps: Sequence[tuple[int, int]]) -> list[tuple[int, int]]:
    merged: list[tuple[int, int]] = []
    for start, end in sorted(gaps):
        if merged and start <= merged[-1][1]:
            merged[-1] = merged[-1][0], max(merged[-1][1], end)
        elif start < end:
            merged.append((start, end))
    return merged


def _gaps_within(gaps: list[tuple[int, int]], start: int, end: int) -> Iterator[Pause]:
    if start < end:
        first = bisect_right(gaps, start, key=itemgetter(1))
        for gap_start, gap_end in gaps[first : bisect_left(gaps, end, key=itemgetter(0))]:
            yield Pause(max(gap_start, start), min(gap_end, end))
