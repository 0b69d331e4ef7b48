"""From call events to spans."""

from array import array
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, groupby

from ...exporters import attributes as names
from ...exporters.model import Span
from ...exporters.text import printable
from ..model.call_events import TimeKind, WaitDetails
from ..model.profile import MAX_COUNT, SelfCounts
from .folding import NEVER_APART, ROOT, Folded, FrameTable
from .pruning import Selection, select

# Over the limit, a call that takes 1/N of the whole keeps its own span and its true place,
# for the first N at which that costs no more than _TOLERANCE of the detail.
_APART_DIVISORS = (10, 3)
_TOLERANCE = 0.05

_WAIT_ATTRIBUTES = WaitDetails(
    syscall=names.WAIT_SYSCALL,
    waker=names.WAIT_WAKER,
    ran_instead=names.WAIT_RAN_INSTEAD,
    reason=names.WAIT_REASON,
    peer=names.WAIT_PEER,
    waker_stack=names.WAIT_WAKER_STACK,
    waker_state=names.WAIT_WAKER_STATE,
)

_Values = dict[str, str | bool | int | float]


@dataclass(frozen=True, slots=True)
class _Piece:
    """A span that has a length but no place yet."""

    name: str
    first_seen: int
    length: int
    attributes: _Values
    node: int | None = None
    below: int | None = None  # the node that an [other] holds


def wait_attributes(wait: WaitDetails) -> dict[str, str]:
    return {key: value for key, value in zip(_WAIT_ATTRIBUTES, wait, strict=True) if value}


def _lines(text: str) -> str:
    return "\n".join(map(printable, text.split("\n")))


def count_attribute(counter: str | None) -> str:
    return names.SAMPLES if counter is None else names.EVENT_PREFIX + printable(counter)


def build_spans(
    root: Span,
    table: FrameTable,
    events: "array[int]",
    counts: SelfCounts,
    max_spans: int,
    epoch_offset: int = 0,
) -> tuple[Span, ...]:
    """`root` and the calls under it, depth first. Times move by `epoch_offset`, the root's too."""
    if events and not root.start <= events[0] <= events[-2] <= root.end:
        raise ValueError("events outside the root")
    series: dict[str | None, int] = {}
    rows = sorted(
        (position, series.setdefault(counter, len(series)), min(amount, MAX_COUNT))
        for (position, counter), amount in counts.items()
    )
    cells = array("q", chain.from_iterable(rows))
    tree, selection = _fit(table, events, cells, len(series), root.end - root.start, max_spans)
    pieces = _Pieces(tree, selection, list(map(count_attribute, series)))
    attributes = {**pieces.sums([ROOT]), **root.attributes}
    top = _Piece(root.name, root.start, root.end - root.start, attributes, ROOT)
    spans: list[Span] = []
    pending = [(top, root.start + epoch_offset, -1)]
    while pending:
        piece, start, parent = pending.pop()
        placed = list(_lay_out(pieces.under(piece), piece, start))
        pending += ((child, at, len(spans)) for child, at in reversed(placed))
        attributes = {**piece.attributes, names.DURATION: piece.length}
        spans.append(Span(printable(piece.name), start, start + piece.length, parent, attributes))
    return tuple(spans)


def _fit(
    table: FrameTable,
    events: "array[int]",
    counts: "array[int]",
    series_count: int,
    length: int,
    max_spans: int,
) -> tuple[Folded, Selection]:
    def attempt(apart: int) -> tuple[Folded, Selection]:
        tree = Folded(table, events, counts, series_count, apart)
        return tree, select(tree, length, max_spans)

    if not max_spans or len(events) // 4 < max_spans:
        return attempt(0)
    tightest = attempt(NEVER_APART)
    enough = tightest[1].detail(tightest[0]) * (1 - _TOLERANCE)
    longest = max(map(tightest[0].length.__getitem__, tightest[0].children(ROOT)))
    for apart in (length // divisor + 1 for divisor in _APART_DIVISORS):
        if apart <= longest:
            tree, selection = attempt(apart)
            if selection.shown and selection.detail(tree) >= enough:
                return tree, selection
    return tightest


def _lay_out(children: list[_Piece], parent: _Piece, start: int) -> Iterator[tuple[_Piece, int]]:
    """Puts each where it was first seen, or as near as its siblings allow.

    A fold never spills out of its group, so the calls kept apart stay where they were.
    """
    cursor = start
    latest = start + parent.length - sum(child.length for child in children)
    for child in children:
        cursor = min(max(cursor, start + child.first_seen - parent.first_seen), latest)
        yield child, cursor
        cursor += child.length
        latest += child.length


class _Pieces:
    def __init__(self, tree: Folded, selection: Selection, series_names: Sequence[str]) -> None:
        self._tree = tree
        self._selection = selection
        self._series = list(zip(series_names, tree.sums, strict=True))

    def under(self, piece: _Piece) -> list[_Piece]:
        if piece.below is not None:
            return [self._of_node(piece.below)]
        shown = self._selection.shown
        if piece.node is None or piece.node not in shown:
            return []
        children = list(self._tree.children(piece.node))[::-1]
        if piece.node in self._selection.skips:
            return [self._other(children, self._selection.skips[piece.node])]
        pieces: list[tuple[int, _Piece]] = []
        for _, members in groupby(children, self._tree.group.__getitem__):
            group = list(members)
            pieces += ((node, self._of_node(node)) for node in group if node in shown)
            if hidden := [node for node in group if node not in shown]:
                pieces.append((hidden[0], self._other(hidden)))
        # Nodes are numbered as they are first seen, which also orders those of no length.
        return [piece for _, piece in sorted(pieces, key=lambda each: each[0])]

    def sums(self, nodes: list[int]) -> _Values:
        totals = ((name, sum(sums[node] for node in nodes)) for name, sums in self._series)
        return {name: min(total, MAX_COUNT) for name, total in totals if total}

    def _of_node(self, node: int) -> _Piece:
        tree = self._tree
        frame = tree.frame(node)
        attributes: _Values = {}
        if frame.name == names.OTHER:
            attributes[names.FOLDED] = True
        elif frame.kind is not TimeKind.ON_CPU:
            attributes |= {
                key: _lines(each) if key == names.WAIT_WAKER_STACK else printable(each)
                for key, each in wait_attributes(frame.wait).items()
            }
        else:
            attributes[names.CODE_FUNCTION] = printable(frame.name)
            if frame.file:
                attributes[names.CODE_FILE] = printable(frame.file)
            if frame.line:
                attributes[names.CODE_LINE] = frame.line
            if frame.internal:
                attributes[names.INTERNAL] = True
            if tree.calls[node]:
                attributes[names.CALLS] = tree.calls[node]
        attributes |= self._marks([node])
        return _Piece(frame.name, tree.start[node], tree.length[node], attributes, node)

    def _other(self, nodes: list[int], below: int | None = None) -> _Piece:
        length = sum(self._tree.length[node] for node in nodes)
        attributes = self._marks(nodes) | {names.FOLDED: True}
        return _Piece(names.OTHER, self._tree.start[nodes[0]], length, attributes, below=below)

    def _marks(self, nodes: list[int]) -> _Values:
        marks = self.sums(nodes)
        if any(self._tree.estimated[node] for node in nodes):
            marks[names.ESTIMATED] = True
        if self._tree.stretches[nodes[0]] > 1:
            marks[names.FOLDED] = True
        return marks
