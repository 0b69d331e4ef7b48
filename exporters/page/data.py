"""What the page's script is given: each trace's rows, with the text that they share held once."""

import heapq
from itertools import count

import msgspec

from .. import attributes as names
from ..model import Trace
from ..pacing import paced
from ..report.causes import cause_of, nanoseconds
from ..report.groups import CountedCall
from ..terminal import words
from ..terminal.folds import is_inner_detail
from ..terminal.rows import SMALLEST_SHARE, Row, rows_of

MAX_BYTES = 48 << 20  # past it, the fastest calls give up their waterfalls
_TICKS = 1000  # a bar's resolution
_KINDS = {
    names.BLOCKED: "blocked",
    names.RUNNABLE: "runnable",
    names.QUEUED: "runnable",
    names.OTHER_WORK: "runnable",
}


class _Row(msgspec.Struct, array_like=True):
    """`report.js` reads these by position."""

    name: int  # into `texts`, as is `kind`
    kind: int
    parent: int
    duration: int
    normal: int | None
    estimated: int
    minor: int  # shown only with all frames
    notes: str
    bars: list[int]  # the start and end of each stretch


class _Call(msgspec.Struct):
    id: str
    trigger: int
    function: int
    kind: int
    title: str
    start: float  # milliseconds since the epoch
    duration: int
    cause: tuple[str, int]
    facts: list[str]
    cautions: list[str]
    rows: list[_Row]


class PageData:
    def __init__(self) -> None:
        self.left_out = 0
        self._texts: dict[str, int] = {}
        self._calls: list[tuple[int, int, bytes]] = []  # a heap, with the fastest on top
        self._order = count()
        self._bytes = 0

    def add(self, trace: Trace, counted: CountedCall) -> None:
        root, (what, basis) = rows_of(trace), words.cause(cause_of(trace), trace)
        facts = (words.process(trace), words.threshold(trace).strip("()"))
        call = _Call(
            counted.trace_id,
            self._text(counted.trigger),
            self._text(counted.function),
            self._text(counted.kind),
            words.title(trace),
            trace.root.start / 1e6,
            counted.duration,
            (what, self._text(basis)),
            list(filter(None, (*facts, *words.arguments(trace), *words.counters(root)))),
            list(words.cautions(trace)),
            self._rows(root),
        )
        encoded = msgspec.json.encode(call)
        heapq.heappush(self._calls, (counted.duration, next(self._order), encoded))
        self._bytes += len(encoded)
        while self._bytes > MAX_BYTES:
            self._bytes -= len(heapq.heappop(self._calls)[2])
            self.left_out += 1

    def json(self) -> str:
        """Safe inside a script element, which only a "<" can end."""
        calls = [msgspec.Raw(encoded) for _, _, encoded in sorted(self._calls, reverse=True)]
        data = msgspec.json.encode({"texts": list(self._texts), "calls": calls})
        return data.replace(b"<", b"\\u003c").decode()

    def _text(self, text: str) -> int:
        return self._texts.setdefault(text, len(self._texts))

    def _rows(self, root: Row) -> list[_Row]:
        rows: list[_Row] = []
        callers = {id(root): (-1, root)}
        for row in paced(root.walk()):
            parent, caller = callers.pop(id(row))
            callers.update((id(child), (len(rows), row)) for child in row.children)
            is_small = row.duration < root.duration * SMALLEST_SHARE
            kind = "internal" if row.is_internal else "own" if row.is_function else "unknown"
            notes = [] if row is root else list(words.notes(row))
            if row.folded and not row.is_state:
                notes.append("folded: true in length, not in place")
            rows.append(
                _Row(
                    self._text(row.name),
                    self._text(_KINDS.get(row.name, kind)),
                    parent,
                    row.duration,
                    nanoseconds(row.spans[0].attributes, names.NORMAL),
                    int(
                        row.total(names.END_ESTIMATED) > 0
                        if row is root
                        else words.is_estimated(row)
                    ),
                    int(is_small or is_inner_detail(row, caller, root)),
                    ", ".join(notes),
                    _bars(row, root),
                )
            )
        return rows


def _bars(row: Row, root: Row) -> list[int]:
    origin, tick = root.spans[0].start, max(1, root.duration) / _TICKS
    edges: list[int] = []
    for span in row.spans:
        start, end = (
            min(max(round((t - origin) / tick), 0), _TICKS) for t in (span.start, span.end)
        )
        if edges and edges[-2] <= start <= edges[-1]:
            edges[-1] = max(edges[-1], end)
        else:
            edges += start, end
    return edges
