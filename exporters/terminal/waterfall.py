"""Draws a trace: a headline, then a row for each function with a bar for when it ran."""

import textwrap
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from rich.cells import cell_len

from .. import attributes as names
from ..model import Trace
from ..pacing import paced
from ..report.causes import TraceCause, carried_cause
from . import words
from .folds import fold
from .rows import Row, rows_of
from .screen import Screen

_BOLD, _DIM, _RED, _GREEN, _YELLOW, _BLUE = "1", "2", "31", "32", "33", "36"
_STATE_STYLES = {
    names.TIME_ON_CPU: _GREEN,
    names.TIME_BLOCKED: _BLUE,
    names.TIME_RUNNABLE: _YELLOW,
    names.TIME_UNKNOWN: _DIM,
}
_BARS = {
    names.BLOCKED: ("░", _BLUE),
    names.RUNNABLE: ("▒", _YELLOW),
    names.QUEUED: ("▒", _YELLOW),
    names.OTHER_WORK: ("▒", _DIM),
    names.UNTRACED: ("·", _DIM),
    names.DECODE_ERROR: ("·", _RED),
    names.OTHER: ("·", _DIM),
}
_GAP = "  "
_CALLS = " → "
_CHAIN_WIDTH = 48
_DURATION_WIDTH = len("~20.1 ms")
_BAR_WIDTHS = (8, 14, 20, 30)  # the least, what notes leave, what long names leave, the most
_NAME_WIDTHS = (17, 24)  # the column's least, and what indentation must leave to a name

_Piece = tuple[str, str]  # text and its style


@dataclass(frozen=True, slots=True)
class _Line:
    row: Row
    branch: str  # the tree's lines up to the name
    trunk: str  # those that go on below it


def draw(
    trace: Trace,
    screen: Screen,
    trace_id: str = "",
    all_frames: bool = False,
    cause: TraceCause | None = None,
) -> str:
    """`cause` is for a trace that carries none."""
    root = rows_of(trace) if all_frames else fold(rows_of(trace))
    cause = cause or carried_cause(trace)
    lines = [*_head(trace, root, cause, screen), *_body(trace, root, cause, screen)]
    lines += _flow(screen, ((text, _DIM) for text in _foot(trace, root, trace_id)), "")
    return "".join(f"{line}\n" for line in lines)


def _head(trace: Trace, root: Row, cause: TraceCause | None, screen: Screen) -> Iterator[str]:
    # The root's ends come from probes, even when what is inside them comes from samples.
    exact = trace.root.attributes.get(names.OUTCOME, "snapshot") != "snapshot"
    rough = root.total(names.END_ESTIMATED) or (not exact and words.is_estimated(root))
    length = "~" * bool(rough) + words.duration(root.duration)
    name = screen.cut_name(words.title(trace), screen.width - _DURATION_WIDTH - len(_GAP))
    title = [(name, _BOLD), (length, _BOLD), (words.threshold(trace), _DIM)]
    title.append((words.process(trace), ""))
    states = [(text, _STATE_STYLES[state]) for state, text in words.times(trace)]
    one_line = list(_flow(screen, title + states))
    if cause:
        yield from _flow(screen, title)
        what, basis = words.cause(cause, trace)
        pieces = (screen.cut_name(f"cause: {what};", screen.width - len(_GAP)), _BOLD), (basis, "")
        yield from _flow(screen, pieces, separator=" ")
        yield from _flow(screen, states, _GAP)
    elif len(one_line) == 1:
        yield from one_line
    else:
        yield from _flow(screen, title)
        yield from _flow(screen, states, _GAP)
    facts = [*words.arguments(trace), *words.counters(root)]
    yield from _flow(screen, ((text, "") for text in facts), _GAP)
    for caution in words.cautions(trace):
        wrapped = textwrap.wrap(
            screen.spell(caution), screen.width, initial_indent="! ", subsequent_indent=_GAP
        )
        for line in wrapped:
            yield screen.paint(screen.cut(line, screen.width), _RED if trace.error else _YELLOW)


def _body(trace: Trace, root: Row, cause: TraceCause | None, screen: Screen) -> Iterator[str]:
    if not root.children:
        return
    least, short, fair, most = _BAR_WIDTHS
    room = screen.width - _DURATION_WIDTH - 2 * len(_GAP)
    widest = room - max(least, min(fair, room // 3))
    lines = _lay_out(root, widest)
    wanted = max(
        len(line.branch) + cell_len(_label(line.row, widest - len(line.branch), screen))
        for line in lines
    )
    name_width = min(max(wanted, _NAME_WIDTHS[0]), widest)
    # The bars give some way to the notes, since each note that does not fit costs a line.
    noted = (cell_len(screen.spell(_GAP + ", ".join(words.notes(line.row)))) for line in lines)
    spare = room - name_width
    needed = max((n for n in noted if len(_GAP) < n <= spare - short), default=0)
    bar_width = min(spare - needed, most)
    notes_at = name_width + _DURATION_WIDTH + bar_width + 3 * len(_GAP)
    culprit = _culprit(root, cause)

    for line in paced(lines):
        row = line.row
        style = _DIM if row.smaller or row.skipped else _BOLD if row is culprit else ""
        name = _label(row, name_width - len(line.branch), screen)
        padding = " " * (name_width - len(line.branch) - cell_len(name))
        length = screen.spell("~" * words.is_estimated(row) + words.duration(row.duration))
        text = screen.paint(screen.spell(line.branch), _DIM) + screen.paint(name, style) + padding
        text += _GAP + screen.paint(length.rjust(_DURATION_WIDTH), style) + _GAP
        text += _bar(trace, row, bar_width, screen)
        notes = [screen.spell(note) for note in words.notes(row)]
        if notes_at + cell_len(", ".join(notes)) <= screen.width or not notes:
            yield (text + _GAP + screen.paint(", ".join(notes), _DIM)).rstrip()
        else:
            yield text.rstrip()
            indent = screen.spell(line.trunk + "  ")
            yield from _flow(screen, ((note, _DIM) for note in notes), indent, ", ")


def _foot(trace: Trace, root: Row, trace_id: str) -> Iterator[str]:
    if any(words.is_estimated(row) for row in root.walk() if row is not root):
        samples = root.total(names.SAMPLES)
        plural = "s" * (samples != 1)
        yield f"~ estimated from {samples:,} sample{plural}" if samples else "~ estimated"
    if any(row.folded and not row.is_state for row in root.walk()):
        yield "▓ folded: true in length, not in place"
    rows = (row for row in root.walk() if not (row.smaller or row.skipped))
    shown = sum(len(frame.spans) for row in rows for frame in row.frames)
    if shown < len(trace.spans):
        yield f"{shown:,} of {len(trace.spans):,} spans shown (--all-frames)"
    yield words.clock(trace)
    if trace_id:
        yield f"trace {trace_id}"


def _culprit(root: Row, cause: TraceCause | None) -> Row:
    function = cause.function if cause else None
    named = [row for row in root.walk() if any(each.name == function for each in row.frames)]
    if named:
        return max(named, key=lambda row: row.duration)
    return max(root.walk(), key=lambda row: row.own_time)


def _label(row: Row, width: int, screen: Screen) -> str:
    if row.skipped:
        return screen.cut(f"… {row.skipped:,} more frames", width)
    if row.smaller:
        return screen.cut(f"… {row.smaller:,} more", width)
    # A chain gives up its middle first, and the program's deepest frame never.
    frames = row.frames
    last = len(frames) - 1
    deepest = max((i for i, each in enumerate(frames) if not each.is_internal), default=last)
    by_worth = (deepest, 0, *range(last, 0, -1))
    kept: set[int] = set()
    label = screen.cut_name(f"…{_CALLS}" * bool(deepest) + frames[deepest].name, width)
    for more in (range(len(frames)), *((deepest, index) for index in by_worth)):
        tried = kept.union(more)
        parts = (
            frame.name if index in tried else "…"
            for index, frame in enumerate(frames)
            if index in tried or index + 1 in tried or index == last
        )
        if cell_len(text := screen.spell(_CALLS.join(parts))) <= min(width, _CHAIN_WIDTH):
            kept, label = tried, text
    return label


def _lay_out(root: Row, width: int) -> list[_Line]:
    """Indents less and less until the names have room."""
    most = max(width - _NAME_WIDTHS[1], width // 3)
    for step, chains in ((3, False), (3, True), (2, True), (1, True)):
        lines = list(_lines(root, step, chains))
        if all(len(line.branch) <= most for line in lines):
            return lines

    def clip(text: str, excess: int) -> str:
        """A number stands for the levels that are cut off."""
        cut = excess + len("+100")
        return text if excess <= 0 else f"+{cut:<3}{text[cut:]}"

    clipped = ((line, len(line.branch) - most) for line in lines)
    return [_Line(line.row, clip(line.branch, n), clip(line.trunk, n)) for line, n in clipped]


def _lines(root: Row, step: int, chains: bool) -> Iterator[_Line]:
    """With `chains`, an only child goes straight under its parent, behind an arrow."""
    pending = [(root, row, "") for row in reversed(root.children)]
    while pending:
        parent, row, trunk = pending.pop()
        last = row is parent.children[-1]
        if chains and parent is not root and len(parent.children) == 1:
            branch, below = trunk + "↳ ", trunk
        else:
            branch = trunk + ("└─" if last else "├─")[: max(1, step - 1)] + " "
            below = trunk + ("" if last else "│").ljust(step)
        onward = below + "│" if row.children and not (chains and len(row.children) == 1) else below
        yield _Line(row, branch, onward.ljust(len(branch)))
        pending += [(row, child, below) for child in reversed(row.children)]


def _bar(trace: Trace, row: Row, width: int, screen: Screen) -> str:
    glyph, style = _BARS.get(names.OTHER if row.smaller else row.name, ("█", _GREEN))
    if row.folded and not row.is_state:
        glyph = "▓"
    cell = max(1, trace.root.end - trace.root.start) / width

    def place(time: int) -> float:
        return min(max((time - trace.root.start) / cell, 0), width)

    stretches = [(place(span.start), place(span.end)) for span in row.spans]
    cells = _cells(sorted(stretches))
    if not cells:
        left, _ = max(stretches, key=lambda stretch: stretch[1] - stretch[0])
        glyph, cells = "·", {min(int(left), width - 1)}
    bar = screen.spell("".join(glyph if each in cells else " " for each in range(width))).rstrip()
    return screen.paint(bar, style) + " " * (width - len(bar))


def _cells(stretches: list[tuple[float, float]]) -> set[int]:
    """About as many cells as the stretches add up to, where they happened."""
    cells: set[int] = set()
    owed = 0.0
    for left, right in stretches:
        if right - left >= 1:
            cells.update(range(round(left), round(right)))
            continue
        # Short stretches add up, or a loop would draw nothing, or everything.
        owed += right - left
        if owed >= 0.5 and int((left + right) / 2) not in cells:
            cells.add(int((left + right) / 2))
            owed -= 1
    return cells


def _flow(
    screen: Screen, pieces: Iterable[_Piece], indent: str | None = None, separator: str = _GAP
) -> Iterator[str]:
    """Fills lines with whole pieces. Without `indent`, the first line hangs out."""
    margin = _GAP if indent is None else indent
    line, used, empty = screen.paint(indent or "", _DIM), len(indent or ""), True
    for text, style in pieces:
        if not (text := screen.cut(text, screen.width - len(margin))):
            continue
        if not empty and used + len(separator) + cell_len(text) > screen.width:
            yield line
            line, used, empty = screen.paint(margin, _DIM), len(margin), True
        lead = "" if empty else separator
        line += lead + screen.paint(text, style)
        used, empty = used + len(lead) + cell_len(text), False
    if not empty:
        yield line
