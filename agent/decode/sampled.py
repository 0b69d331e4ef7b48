"""Call events from samples and waits."""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Sequence
from operator import attrgetter

from ..model.call_events import ESTIMATED, FLAG_BITS, CallEvents
from ..model.profile import SelfCounts
from . import _steps
from .paths import FrameIndex, Path
from .room import BoundedEvents, folding_role
from .runs import Run
from .states import OTHER_FRAME, UNTRACED_FRAME
from .thread_samples import SymbolizedSample, ThreadSamples
from .timeline import Stretch, stretches

_TIME = attrgetter("time")


def sampled_events(
    runs: list[Run], samples: ThreadSamples, index: FrameIndex, bounded: BoundedEvents
) -> tuple[CallEvents, SelfCounts]:
    """Every sample in `samples` is counted, but only ticks within the runs claim time.

    A counter fires where its event is frequent, not where time goes, so a function that only a
    counter saw gets a call of no length.
    """
    strays = []
    if sum(len(run.ticks) for run in runs) < len(samples.ticks):
        timed = {id(tick) for run in runs for tick in run.ticks}
        strays = [tick for tick in samples.ticks if id(tick) not in timed]
    untimed = sorted(samples.counts + strays, key=_TIME)
    writer = _Writer(index, runs[0].start, bounded)
    taken = 0
    for stretch in stretches(runs):
        end = writer.now + stretch.length
        if taken < len(untimed) and untimed[taken].time < end:
            first, taken = taken, bisect_left(untimed, end, taken, key=_TIME)
            writer.add_among(stretch, untimed[first:taken])
        else:
            writer.add(stretch)
        if len(bounded.events) > bounded.limit:
            writer.fold()
    writer.add_among(Stretch(0, ()), untimed[taken:])
    return writer.finish(), writer.counts


class _Writer:
    def __init__(self, index: FrameIndex, start: int, bounded: BoundedEvents) -> None:
        self.now = start
        self.counts: SelfCounts = defaultdict(int)
        self._index = index
        self._untraced = index.number(UNTRACED_FRAME)
        # Numbered afresh, so that the work for a thread does not grow with the other threads.
        self._numbers: dict[int, int] = {}
        self._bounded = bounded
        self._events = bounded.events
        self._open: Path = ()
        self._entered = [-1]  # the position of the root, and then of each open call

    def add(self, stretch: Stretch) -> None:
        if stretch.state is not None:
            state = self._index.number(stretch.state)
            if state != self._untraced:  # each wait is a span of its own
                self._move_to(stretch.path)
            if self._move_to((*stretch.path, state)) and stretch.measured:
                self._events[-1] &= ~ESTIMATED
        elif stretch.path is not self._open:
            self._move_to(stretch.path)
        if stretch.ticks:
            self.counts[self._entered[-1], None] += stretch.ticks
        self.now += stretch.length

    def add_among(self, stretch: Stretch, untimed: Sequence[SymbolizedSample]) -> None:
        """Samples of other stacks go at the stretch's nearer end, so as not to split it."""
        early: list[SymbolizedSample] = []
        inside: list[SymbolizedSample] = []
        late: list[SymbolizedSample] = []
        for sample in untimed:
            if stretch.path[: len(sample.path)] == sample.path:
                inside.append(sample)
            else:
                is_early = 2 * (sample.time - self.now) < stretch.length
                (early if is_early else late).append(sample)
        self._visit(early)
        self.add(stretch)
        self._count(inside)
        self._visit(late)

    def finish(self) -> CallEvents:
        self._move_to(())
        return CallEvents([self._index.frames[number] for number in self._numbers], self._events)

    def fold(self) -> None:
        other = self._numbers.setdefault(self._index.number(OTHER_FRAME), len(self._numbers))
        frames = map(self._index.frames.__getitem__, self._numbers)
        roles = bytes(folding_role(each, self._bounded.room.is_trigger(each)) for each in frames)
        counts, depth = self.counts, len(self._entered)
        positions = self._entered + [at for at, _ in counts]
        moved = self._bounded.fold(roles, other << FLAG_BITS | ESTIMATED, positions)
        self._entered, self.counts = moved[:depth], defaultdict(int)
        for at, ((_, event), count) in zip(moved[depth:], counts.items(), strict=True):
            self.counts[at, event] += count

    def _visit(self, samples: list[SymbolizedSample]) -> None:
        by_path: dict[Path, list[SymbolizedSample]] = {}
        for sample in samples:
            by_path.setdefault(sample.path, []).append(sample)
        for path, same in by_path.items():
            self._move_to(path)
            self._count(same)

    def _count(self, samples: list[SymbolizedSample]) -> None:
        for sample in samples:
            self.counts[self._entered[len(sample.path)], sample.event] += sample.weight

    def _move_to(self, path: Path) -> bool:
        """Whether it entered any call."""
        depth, steps = _steps.between(self._open, path, self._numbers, self.now)
        self._events.frombytes(steps)
        count, entering = len(self._events) // 2, len(path) - depth
        self._entered[depth + 1 :] = range(count - entering, count)
        self._open = path
        return entering > 0
