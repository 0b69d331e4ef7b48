"""From profiles to traces."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import replace

from ...exporters.attributes import INFERRED, QUEUED
from ...exporters.model import Span, Trace
from ...exporters.text import printable
from ..model.profile import MAX_COUNT, Profile
from .folding import FrameTable
from .http import parse_exchange
from .parent import parent_of
from .request_fields import parse_fields
from .root_span import error_of, root_span
from .spans import build_spans

# Beyond this, neighbouring samples of a counter are summed, so that a trace stays bounded.
_MAX_COUNTER_POINTS = 2000


def build_traces(profiles: Iterable[Profile], max_spans: int) -> Iterator[tuple[Profile, Trace]]:
    """One at a time, each beside its profile. A `max_spans` of 0 is no limit."""
    # The calls of one thread share their frames. A table keeps those alive, and so their id.
    tables: dict[int, FrameTable] = {}
    for profile in profiles:
        frames = profile.timeline.frames
        if id(frames) not in tables:
            tables[id(frames)] = FrameTable(frames)
        yield profile, _trace(profile, tables[id(frames)], max_spans)


def _trace(profile: Profile, table: FrameTable, max_spans: int) -> Trace:
    call, events = profile.call, profile.timeline.events
    # A damaged file's clock must not put a span outside what the formats can hold.
    offset = min(max(profile.epoch_offset, -call.start), 2**63 - 1 - call.end)
    exchange = parse_exchange(call.request, call.response)
    if call.request_fields:
        exchange = parse_fields(call.request_fields)
    root = root_span(profile, exchange)
    parent = parent_of(call, exchange)
    return Trace(
        _marked(build_spans(root, table, events, profile.self_counts, max_spans, offset)),
        error=error_of(call, exchange),
        traceparent=parent.traceparent,
        link=parent.link,
        counters=_counters(profile, offset, bounded=bool(max_spans)),
    )


def _marked(spans: tuple[Span, ...]) -> tuple[Span, ...]:
    """Of a request whose turns are inferred, only the time in the queue is its own for certain."""
    if not spans[0].attributes.get(INFERRED):
        return spans
    return tuple(
        span
        if span.name == QUEUED
        else replace(span, attributes={**span.attributes, INFERRED: True})
        for span in spans
    )


def _counters(
    profile: Profile, offset: int, bounded: bool
) -> dict[str, tuple[tuple[int, int], ...]]:
    samples: dict[str, list[tuple[int, int]]] = defaultdict(list)
    for time, event, count in profile.counter_samples:
        samples[event].append((time + offset, count))
    counters = {}
    for event, points in samples.items():
        step = -(-len(points) // _MAX_COUNTER_POINTS) if bounded else 1
        groups = (points[at : at + step] for at in range(0, len(points), step))
        counters[printable(event)] = tuple(
            (group[-1][0], min(sum(count for _, count in group), MAX_COUNT)) for group in groups
        )
    return counters
