"""Reduces a trace to the few rows that a person can take in at a glance."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field

from .. import attributes as names
from ..model import Span, Trace
from ..pacing import paced

MAX_ROWS = 40  # functions; the rows that sum up the rest come on top
MAX_DEPTH = 100  # pruning recurses
_MIN_ROWS = 12  # the longest are shown however small, or a flat profile would show nothing
SMALLEST_SHARE = 0.01
_NOTABLE_EVENTS = 0.1  # this share of a counter earns a row, however short
PASSES_ON = 0.97  # a function that spends this much in one callee adds little to the story
_LONGEST_CHAIN = 32
_HEAD, _TAIL = 6, 14  # the function that explains a wait can be ten frames above it
_STATES = (
    names.BLOCKED,
    names.RUNNABLE,
    names.QUEUED,
    names.OTHER_WORK,
    names.UNTRACED,
    names.DECODE_ERROR,
)


@dataclass(slots=True)
class Row:
    """A function's stretches under one parent, or a stand-in for what is left out."""

    name: str
    spans: list[Span] = field(default_factory=list)
    duration: int = 0
    children: list["Row"] = field(default_factory=list)
    smaller: int = 0  # stands for this many siblings
    skipped: int = 0  # stands for this many frames, each inside the last
    callees: list["Row"] = field(default_factory=list)  # share its row, as they share its time
    places: int = 0  # sums the scraps of a state from this many places

    @property
    def frames(self) -> list["Row"]:
        return [self, *self.callees]

    def first(self, attribute: str) -> object:
        return self.spans[0].attributes.get(attribute)

    @property
    def own_time(self) -> int:
        return self.duration - sum(child.duration for child in self.children)

    def total(self, attribute: str) -> int:
        values = (span.attributes.get(attribute) for span in self.spans)
        return sum(value for value in values if isinstance(value, int))

    @property
    def folded(self) -> bool:
        return not self.smaller and self.name != names.OTHER and bool(self.total(names.FOLDED))

    @property
    def is_state(self) -> bool:
        return self.name in _STATES

    @property
    def is_function(self) -> bool:
        return not (self.is_state or self.smaller or self.skipped or self.name == names.OTHER)

    @property
    def is_internal(self) -> bool:
        return self.is_function and bool(self.first(names.INTERNAL))

    def events(self) -> list[str]:
        """The attributes that hold counters."""
        keys = (
            key
            for span in self.spans
            for key in span.attributes
            if key.startswith(names.EVENT_PREFIX)
        )
        return list(dict.fromkeys(keys))

    def walk(self) -> Iterator["Row"]:
        pending = [self]
        while pending:
            row = pending.pop()
            yield row
            pending += reversed(row.children)


def prune(root: Row) -> Row:
    durations = sorted((row.duration for row in root.walk()), reverse=True)
    if len(durations) <= _MIN_ROWS + 1:
        return root
    least = max(1, min(int(root.duration * SMALLEST_SHARE), durations[_MIN_ROWS]))
    events = {key: root.total(key) * _NOTABLE_EVENTS for key in root.events() if root.total(key)}

    def matters(row: Row) -> bool:
        return row.duration >= least or any(row.total(key) >= n for key, n in events.items())

    while True:
        summary = _prune(root, least, matters, 0)
        shown = sum(not row.smaller for row in summary.walk())
        # Past a twentieth of the call, depth is what makes it long, and the depth is the answer.
        if shown <= MAX_ROWS or least > root.duration // 20:
            return summary
        least += least // 4 + 1


def rows_of(trace: Trace) -> Row:
    """A loop gives many short spans of one function, and what matters is their sum."""
    rows: list[Row] = []
    merged: dict[tuple[int, object], Row] = {}
    for span in paced(trace.spans):
        parent = rows[span.parent] if rows else None
        key = id(parent), _identity(span)
        if key not in merged:
            merged[key] = Row(span.name)
            if parent:
                parent.children.append(merged[key])
        rows.append(merged[key])
        rows[-1].spans.append(span)
        rows[-1].duration += span.end - span.start
    return rows[0]


def merge(siblings: Iterable[Row]) -> list[Row]:
    """Adds each row to the first one of the same function."""
    merged: dict[object, Row] = {}
    for row in siblings:
        if (first := merged.setdefault(_identity(row.spans[0]), row)) is not row:
            first.spans += row.spans
            first.duration += row.duration
            first.children += row.children
    return list(merged.values())


def _identity(span: Span) -> object:
    attributes = span.attributes
    return span.name, attributes.get(names.WAIT_SYSCALL), attributes.get(names.WAIT_REASON)


def _prune(row: Row, least: int, matters: Callable[[Row], bool], depth: int) -> Row:
    pruned = last = _alone(row)
    chain = list(_chain(row, matters))
    if len(chain) > _LONGEST_CHAIN and depth < MAX_DEPTH:
        head, middle, tail = chain[:_HEAD], chain[_HEAD:-_TAIL], chain[-_TAIL:]
        stand_in = Row("", middle[0].spans, middle[0].duration, skipped=len(middle))
        for link in (*map(_alone, head), stand_in, *map(_alone, tail)):
            last.children = [link]
            last = link
        row, depth = tail[-1], depth + _HEAD + 1 + _TAIL
    if depth >= MAX_DEPTH:
        if row.children:
            last.children = [_stand_in(row.children)]
        return pruned

    small = [child for child in row.children if not matters(child)]
    last.children = [_prune(c, least, matters, depth + 1) for c in row.children if matters(c)]
    # A row for less, or one that repeats its parent, would be noise. The last line owns up.
    if (last.children or not depth) and sum(child.duration for child in small) >= least:
        last.children.append(_stand_in(small))
    return pruned


def _chain(row: Row, matters: Callable[[Row], bool]) -> Iterator[Row]:
    """The frames below `row` that each take over nearly all of their caller's time."""
    while len(children := list(filter(matters, row.children))) == 1:
        if children[0].duration < row.duration * PASSES_ON:
            return
        row = children[0]
        yield row


def _alone(row: Row) -> Row:
    return Row(row.name, row.spans, row.duration, places=row.places)


def _stand_in(rows: list[Row]) -> Row:
    spans = [span for row in rows for span in row.spans]
    return Row("", spans, sum(row.duration for row in rows), smaller=len(rows))
