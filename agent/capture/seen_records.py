"""Which of one strand's numbered records have been seen, and so where some were lost."""

from bisect import bisect_right
from collections.abc import Collection, Iterator, Mapping
from itertools import groupby, pairwise
from operator import itemgetter

Hole = tuple[int, int, int]  # its start, its end, and how many records it lacks

_FIRST = itemgetter(0)


class SeenRecords:
    def __init__(self) -> None:
        self._times: dict[int, int] = {}  # by number
        # Unbroken runs, in which `_times` may lack any but the ends: (first, last, start, end).
        self._runs: list[tuple[int, int, int, int]] = []

    def add(self, number: int, time: int) -> bool:
        """Returns whether it is new."""
        if self._times.get(number) == time:
            return False
        if self._runs and (run := self._run_of(number)) and run[2] <= time <= run[3]:
            return False
        self._times[number] = time
        return True

    def time_of(self, number: int) -> int | None:
        """For one whose time was forgotten, an earlier time."""
        if number in self._times:
            return self._times[number]
        return run[2] if (run := self._run_of(number)) else None

    def forget_times(self, kept: Collection[int]) -> None:
        """Of all but those numbers and the ones beside a hole."""
        numbers, self._runs = list(self._with_holes_before(self._times)), []
        times, self._times = self._times, {n: t for n, t in self._times.items() if n in kept}
        for _, members in groupby(numbers, _FIRST):
            run = [number for _, number in members]
            first, last = run[0], run[-1]
            self._times[first], self._times[last] = times[first], times[last]
            self._runs.append((first, last, times[first], times[last]))

    def between(self, start: int, end: int) -> "SeenRecords":
        part = SeenRecords()
        part._times = {n: time for n, time in self._times.items() if start <= time <= end}
        part._runs = [run for run in self._runs if run[2] <= end and start <= run[3]]
        return part

    def holes(self, bounds: Mapping[int, int]) -> Iterator[Hole]:
        """`bounds` has the times of more numbers."""
        for (earlier, start), (later, end) in pairwise(sorted({**self._times, **bounds}.items())):
            if lost := self._lost_between(earlier, later):
                yield start, end, lost

    def _with_holes_before(self, numbers: Collection[int]) -> Iterator[tuple[int, int]]:
        holes, previous = 0, None
        for number in sorted(numbers):
            holes += previous is not None and self._lost_between(previous, number) > 0
            previous = number
            yield holes, number

    def _lost_between(self, earlier: int, later: int) -> int:
        lost = later - earlier - 1
        at = bisect_right(self._runs, later, key=_FIRST) if lost else 0
        while (at := at - 1) >= 0 and self._runs[at][1] > earlier:
            first, last, _, _ = self._runs[at]
            lost -= max(0, min(last, later - 1) - max(first, earlier + 1) + 1)
        return lost

    def _run_of(self, number: int) -> tuple[int, int, int, int] | None:
        at = bisect_right(self._runs, number, key=_FIRST)
        return self._runs[at - 1] if at and number <= self._runs[at - 1][1] else None
