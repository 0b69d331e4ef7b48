"""Call events merged by calling context."""

from array import array
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from ...exporters.model import BLOCKED, DECODE_ERROR, RUNNABLE, UNTRACED
from ..model.call_events import Frame
from . import _calls

ROOT = 0
NEVER_APART = 2**63 - 1

# The columns of struct node in _calls.c.
_FIRST_CHILD, _NEXT_SIBLING, _FRAME, _ESTIMATED, _DIFFERING = range(1, 6)
_START, _LENGTH, _STRETCHES, _CALLS, _GROUP = range(6, 11)
_PEAK, _SUMS = 13, 14

_KINDS = {BLOCKED: 1, RUNNABLE: 2, UNTRACED: 3, DECODE_ERROR: 3}


@dataclass(frozen=True, slots=True)
class StateTimes:
    blocked: int
    runnable: int
    unknown: int


class FrameTable:
    """Frames as numbers, for the loops in C. One serves every trace cut from the same events."""

    def __init__(self, frames: Sequence[Frame]) -> None:
        self.frames = frames
        self.detail_keys = sorted({key for frame in frames for key, _ in frame.details})
        self.labels = array("q")
        numbers: dict[object, int] = {}
        for frame in frames:
            details = dict(frame.details)
            for label in (frame.name, frame.file, frame.line), *map(details.get, self.detail_keys):
                self.labels.append(numbers.setdefault(label, len(numbers)))
        self._kinds = bytes(_KINDS.get(frame.name, 0) for frame in frames)

    def state_times(self, events: "array[int]") -> StateTimes:
        return StateTimes(*memoryview(_calls.self_times(events, self._kinds)).cast("q")[1:4])


class Folded:
    """A tree whose nodes are numbers, so that only those looked at cost a Python object.

    A call that lasts `apart` or longer has a node to itself, and parts its siblings into the
    groups before and after it. Within a group, the calls of one function share a node.
    """

    def __init__(
        self,
        table: FrameTable,
        events: "array[int]",
        tallies: "array[int]",
        series_count: int,
        apart: int,
    ) -> None:
        label_count = 1 + len(table.detail_keys)
        rows = _calls.fold(events, table.labels, label_count, tallies, series_count, apart)
        cells = memoryview(rows).cast("q")
        width = _SUMS + series_count
        columns = [cells[column::width] for column in range(width)]
        self._table = table
        self._frame = columns[_FRAME]
        self._differing = columns[_DIFFERING]
        self._next_sibling = columns[_NEXT_SIBLING]
        self.first_child = columns[_FIRST_CHILD]  # 0 for a leaf
        self.estimated = columns[_ESTIMATED]
        self.start = columns[_START]  # of its first stretch
        self.length = columns[_LENGTH]
        self.stretches = columns[_STRETCHES]
        self.calls = columns[_CALLS]
        self.group = columns[_GROUP]
        self.peak = columns[_PEAK]  # the most time that it or one descendant spent in itself
        self.sums = columns[_SUMS:]  # of each series, callees included

    def __len__(self) -> int:
        return len(self.start)

    def children(self, node: int) -> Iterator[int]:
        """Latest first."""
        child = self.first_child[node]
        while child:
            yield child
            child = self._next_sibling[child]

    def function(self, node: int) -> int:
        return self._table.labels[self._frame[node] * (1 + len(self._table.detail_keys))]

    def frame(self, node: int) -> Frame:
        """With only the details that hold for every stretch."""
        frame = self._table.frames[self._frame[node]]
        if not (differing := self._differing[node]):
            return frame
        keys = self._table.detail_keys
        shared = (each for each in frame.details if not differing >> (1 + keys.index(each[0])) & 1)
        return Frame(frame.name, frame.file, frame.line, tuple(shared))
