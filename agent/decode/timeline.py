"""Gives every instant of a sampled thread to one stack."""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from operator import attrgetter

from ..model.call_events import Frame
from .paths import Path, shared_prefix
from .runs import Pause, Run, woken
from .states import UNTRACED_FRAME, blocked_frame, runnable_frame
from .thread_samples import SymbolizedSample

# A tick speaks for the CPU time within this many of its periods. Ticks come late now and then.
REACH = 3
# Where waits are recorded, a hole of up to this many periods is a hiccup of the clock, and no
# sign that the functions on both sides of it returned.
HICCUP = 100
# A run this short with no tick is the way into or out of its waits, and not worth a span.
BRIEF = 100_000


@dataclass(slots=True)  # not frozen, as there is one for each tick
class Stretch:
    length: int
    path: Path
    state: Frame | None = None  # a leaf under `path`
    measured: bool = False  # the leaf's times are no estimate
    ticks: int = 0


def stretches(runs: list[Run]) -> Iterator[Stretch]:
    """End to end from the first run's start to the last one's end."""
    bursts = _Bursts(runs)
    hiccup = HICCUP if any(run.after and run.after.wait for run in runs) else 0
    for run in runs:
        if run.ticks:
            yield from _nearest_ticks(run, hiccup)
        elif run.on_cpu:
            yield _without_ticks(run, bursts)
        for path, state, length in run.short_waits:
            yield Stretch(length, path, Frame(state))
        if run.after:
            yield from _paused(run.after)


def _untraced(length: int, path: Path = ()) -> Stretch:
    return Stretch(length, path, UNTRACED_FRAME, measured=True)


def _paused(pause: Pause) -> Iterator[Stretch]:
    if not pause.wait:
        yield _untraced(pause.end - pause.start)
        return
    if blocked := woken(pause) - pause.start:
        yield Stretch(blocked, pause.path, blocked_frame(pause.wait), measured=True)
    if runnable := pause.end - woken(pause):
        yield Stretch(runnable, pause.path, runnable_frame(pause.wait), measured=True)


def _nearest_ticks(run: Run, hiccup: int) -> Iterator[Stretch]:
    """No tick reaches across a wait, so a sleep never seems to interrupt the work beside it."""
    ticks, intervals = run.ticks, run.intervals()
    lead = _edge_share(intervals[0], ticks[0])
    if lead < intervals[0]:
        yield _untraced(intervals[0] - lead, _beside(run.before, ticks[0].path))
    for tick, following, interval in zip(ticks, [*ticks[1:], None], intervals[1:], strict=True):
        if not following:
            trail, next_lead = _edge_share(interval, tick), 0
        elif interval <= 2 * REACH * tick.period or interval <= 2 * REACH * following.period:
            trail, next_lead = interval // 2, interval - interval // 2
        else:
            trail, next_lead = tick.period // 2, following.period // 2
        yield Stretch(lead + trail, tick.path, ticks=1)
        if unseen := interval - trail - next_lead:
            beyond = following.path if following and unseen <= hiccup * tick.period else ()
            if not following:
                beyond = _beside(run.after, tick.path)
            yield _untraced(unseen, shared_prefix(tick.path, beyond))
        lead = next_lead


def _edge_share(interval: int, tick: SymbolizedSample) -> int:
    return interval if interval <= REACH * tick.period else tick.period // 2


def _without_ticks(run: Run, bursts: "_Bursts") -> Stretch:
    if like := bursts.tick_like(run):
        return Stretch(run.on_cpu, like.path)
    pauses = run.before, run.after
    for pause in pauses:
        # Being preempted is as good as a tick: it can happen anywhere.
        if pause and pause.wait and woken(pause) == pause.start and run.on_cpu <= bursts.period:
            return Stretch(run.on_cpu, pause.path)
    if run.on_cpu <= BRIEF and any(pause and pause.wait for pause in pauses):
        return Stretch(run.on_cpu, shared_prefix(*_surroundings(run)))
    before, after = _surroundings(run)
    return _untraced(
        run.on_cpu, shared_prefix(_beside(run.before, after), _beside(run.after, before))
    )


def _beside(pause: Pause | None, path: Path) -> Path:
    """A wait without a stack was placed by the ticks around it, and so is the time up to them."""
    return shared_prefix(pause.path, path) if pause and pause.wait and not pause.wait.stack else ()


def _surroundings(run: Run) -> tuple[Path, Path]:
    return run.before.path if run.before else (), run.after.path if run.after else ()


class _Bursts:
    """Ticks in runs so short that most runs like them have none.

    In a loop that works briefly and then waits, such a tick stands for the other rounds too.
    """

    def __init__(self, runs: list[Run]) -> None:
        self.period = max((run.ticks[0].period for run in runs if run.ticks), default=BRIEF)
        self._ticks: dict[tuple[Path, Path], list[SymbolizedSample]] = defaultdict(list)
        for run in runs:
            if self._between_waits(run) and run.ticks and run.on_cpu <= 2 * run.ticks[0].period:
                self._ticks[_surroundings(run)] += run.ticks

    def tick_like(self, run: Run) -> SymbolizedSample | None:
        """The nearest from a run between the same two waits."""
        ticks = self._ticks.get(_surroundings(run))
        if not ticks or not self._between_waits(run):
            return None
        after = bisect_left(ticks, run.start, key=attrgetter("time"))
        tick = min(ticks[max(0, after - 1) : after + 1], key=lambda t: abs(t.time - run.start))
        return tick if run.on_cpu <= REACH * tick.period else None

    @staticmethod
    def _between_waits(run: Run) -> bool:
        return bool(run.before and run.before.wait and run.after and run.after.wait)
