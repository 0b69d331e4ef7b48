"""Call events merged by calling context."""

from array import array
from collections.abc import Iterator, Sequence
from dataclasses import replace

from ..model.call_events import NO_DETAILS, Frame, WaitDetails
from . import _calls

ROOT = 0
NEVER_APART = 2**63 - 1

# The columns of struct node in _calls.c.
_FIRST_CHILD, _NEXT_SIBLING, _FRAME, _ESTIMATED, _DIFFERING = range(1, 6)
_START, _LENGTH, _STRETCHES, _CALLS, _GROUP = range(6, 11)
_PEAK, _SUMS = 13, 14


class FrameTable:
    """Frames as numbers, for the loops in C. One serves every trace cut from the same events."""

    def __init__(self, frames: Sequence[Frame]) -> None:
        self.frames = frames
        # A frame's labels are its function and then, if any frame has some, its wait's details.
        details = len(NO_DETAILS) if any(any(frame.wait) for frame in frames) else 0
        self.label_count = 1 + details
        self.labels = array("q")
        numbers: dict[object, int] = {}
        for frame in frames:
            for label in (frame.name, frame.file, frame.line), *frame.wait[:details]:
                self.labels.append(numbers.setdefault(label, len(numbers)))


class Folded:
    """A tree whose nodes are numbers, so that only those looked at cost a Python object.

    A call that lasts `apart` or longer has a node to itself, and parts its siblings into the
    groups before and after it. Within a group, the calls of one function share a node.

    `counts` has rows of (position of an event, series, amount), in order of position. Each is
    summed into the innermost call open after that event, or into the root for a position of -1.
    """

    def __init__(
        self,
        table: FrameTable,
        events: "array[int]",
        counts: "array[int]",
        series_count: int,
        apart: int,
    ) -> None:
        rows = _calls.fold(events, table.labels, table.label_count, counts, series_count, apart)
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
        return self._table.labels[self._frame[node] * self._table.label_count]

    def frame(self, node: int) -> Frame:
        """With only the details that hold for every stretch."""
        frame = self._table.frames[self._frame[node]]
        if not (differing := self._differing[node]):
            return frame
        shared = ("" if differing >> bit & 1 else each for bit, each in enumerate(frame.wait, 1))
        return replace(frame, wait=WaitDetails(*shared))
