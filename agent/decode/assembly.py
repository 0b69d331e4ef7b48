"""Puts a trace together from a history and what is known of its root."""

from collections import defaultdict
from collections.abc import Sequence

from ...exporters.model import Attributes, Span, Trace
from ...exporters.text import printable
from ..model.call_events import Frame
from ..model.snapshot import Call, Snapshot
from ..tree.folding import FrameTable
from ..tree.spans import Tallies, build_spans
from .history import History
from .root_span import call_attributes, error_of, event_attribute, time_attributes, traceparent_of

MAX_CALLERS = 64
# Beyond this, neighbouring samples of a counter are summed, so that a trace stays bounded.
_MAX_COUNTER_POINTS = 2000
_CALLER_LENGTH = 256


def assemble(
    snapshot: Snapshot,
    call: Call,
    history: History,
    table: FrameTable,
    max_spans: int,
    extra: Attributes,
) -> Trace:
    length = history.end - history.start
    times = table.state_times(history.calls.events)
    attributes = {
        **call_attributes(snapshot, call),
        **extra,
        **time_attributes(length, times.blocked, times.runnable, times.unknown),
        "tailsnap.coverage": 1 - times.unknown / length if length else 1.0,
    }
    root = Span(call.function, history.start, history.end, -1, attributes)
    # A damaged file's clock must not put a span outside what the formats can hold.
    offset = min(max(snapshot.epoch_offset, -history.start), 2**63 - 1 - history.end)
    return Trace(
        build_spans(root, table, history.calls.events, _tallies(history), max_spans, offset),
        error=error_of(call),
        traceparent=traceparent_of(call),
        counters=_counters(history, offset, bounded=bool(max_spans)),
    )


def code_attributes(function: Frame | None, callers: Sequence[Frame]) -> Attributes:
    attributes: dict[str, str | int] = {}
    if function and function.file:
        attributes["code.file.path"] = printable(function.file)
    if function and function.line:
        attributes["code.line.number"] = function.line
    if callers:
        lines = [printable(frame.name, _CALLER_LENGTH) for frame in callers[:MAX_CALLERS]]
        attributes["code.stacktrace"] = "\n".join(lines + ["…"] * (len(callers) > MAX_CALLERS))
    return attributes


def _tallies(history: History) -> Tallies:
    series: dict[str | None, int] = {}
    rows = sorted(
        (position, series.setdefault(event, len(series)), min(amount, 2**63 - 1))
        for (position, event), amount in history.credits.items()
    )
    names = ["tailsnap.samples" if event is None else event_attribute(event) for event in series]
    return Tallies(names, rows)


def _counters(
    history: History, offset: int, bounded: bool
) -> dict[str, tuple[tuple[int, int], ...]]:
    samples: dict[str, list[tuple[int, int]]] = defaultdict(list)
    for sighting in history.counts:
        samples[sighting.event or ""].append((sighting.time + offset, sighting.period))
    counters = {}
    for event, points in samples.items():
        step = -(-len(points) // _MAX_COUNTER_POINTS) if bounded else 1
        groups = (points[at : at + step] for at in range(0, len(points), step))
        counters[printable(event)] = tuple(
            (group[-1][0], min(sum(count for _, count in group), 2**63 - 1)) for group in groups
        )
    return counters
