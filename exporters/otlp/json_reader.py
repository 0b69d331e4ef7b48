"""OTLP/JSON lines back to traces, holding only a window of spans at a time."""

from collections import Counter, OrderedDict
from collections.abc import Iterator
from dataclasses import dataclass, field
from enum import Enum, auto
from typing import Annotated

import msgspec

from .. import attributes as names
from ..model import Attributes, Span, Trace

# A trace's lines are next to each other in Tailsnap's files, and near each other in a Collector's.
WINDOW_SPANS = 10_000

_Time = Annotated[int, msgspec.Meta(ge=0, lt=2**63 - 1)]


class _Json(msgspec.Struct, rename="camel", gc=False):
    pass


class _Value(_Json):
    string_value: str | None = None
    int_value: int | None = None
    bool_value: bool | None = None
    double_value: float | None = None


class _Attribute(_Json):
    key: str
    value: _Value | None = None


class _Status(_Json):
    message: str | None = None


class _Span(_Json):
    trace_id: str
    span_id: str
    parent_span_id: str | None = None
    name: str = ""
    start_time_unix_nano: _Time = 0
    end_time_unix_nano: _Time = 0
    attributes: tuple[_Attribute, ...] = ()
    status: _Status | None = None


class _ScopeSpans(_Json):
    spans: tuple[_Span, ...] = ()


class _Resource(_Json):
    attributes: tuple[_Attribute, ...] = ()


class _ResourceSpans(_Json):
    resource: _Resource | None = None
    scope_spans: tuple[_ScopeSpans, ...] = ()


class _Request(_Json):
    resource_spans: tuple[_ResourceSpans, ...]


# Not strict, because OTLP/JSON writes 64-bit integers as strings.
_DECODER = msgspec.json.Decoder(_Request, strict=False)


@dataclass(frozen=True, slots=True)
class SavedTrace:
    """Its text is as the file had it, and not yet safe to show."""

    trace_id: str
    trace: Trace


class LeftOut(Enum):
    STRAY_SPANS = auto()
    REPEATED_TRACES = auto()


@dataclass(slots=True)
class _Held:
    """The spans of one trace ID. Several calls have the same one when a request made them all."""

    spans: dict[str, tuple[_Span, Attributes]] = field(default_factory=dict)
    roots: dict[str, Attributes] = field(default_factory=dict)  # to their resources


class TraceAssembler:
    """Takes lines, and gives each call's trace once, whichever lines its spans were on."""

    def __init__(self) -> None:
        self.left_out: Counter[LeftOut] = Counter()
        self._held: OrderedDict[str, _Held] = OrderedDict()
        self._spans = 0
        self._seen: set[int] = set()

    def add(self, line: str) -> list[SavedTrace]:
        """Returns the traces that left the window. Raises ValueError for any other text."""
        try:
            request = _DECODER.decode(line)
        except (msgspec.DecodeError, RecursionError) as error:
            raise ValueError(str(error)) from None
        done: list[SavedTrace] = []
        for batch in request.resource_spans:
            resource = _attributes(batch.resource.attributes) if batch.resource else {}
            for scope in batch.scope_spans:
                for span in scope.spans:
                    self._hold(span, resource, done)
        while self._spans > WINDOW_SPANS and len(self._held) > 1:
            done += self._release(next(iter(self._held)))
        return done

    def finish(self) -> Iterator[SavedTrace]:
        while self._held:
            yield from self._release(next(iter(self._held)))

    def _hold(self, span: _Span, resource: Attributes, done: list[SavedTrace]) -> None:
        attributes = _attributes(span.attributes)
        is_root = names.OUTCOME in attributes
        held = self._held.get(span.trace_id)
        if held and is_root and held.roots and len(held.spans) > WINDOW_SPANS:
            done += self._release(span.trace_id)  # or one traceparent could hold a whole file
            held = None
        if held:
            self._held.move_to_end(span.trace_id)
        else:
            held = self._held[span.trace_id] = _Held()
        if span.span_id in held.spans:
            self.left_out[LeftOut.REPEATED_TRACES] += is_root
            return
        held.spans[span.span_id] = span, attributes
        self._spans += 1
        if is_root:
            held.roots[span.span_id] = resource

    def _release(self, trace_id: str) -> list[SavedTrace]:
        held = self._held.pop(trace_id)
        self._spans -= len(held.spans)
        children: dict[str, list[tuple[_Span, Attributes]]] = {}
        for span_id, entry in held.spans.items():
            if span_id not in held.roots:
                children.setdefault(entry[0].parent_span_id or "", []).append(entry)
        traces, stray = [], len(held.spans)
        for span_id, resource in held.roots.items():
            root = held.spans[span_id]
            spans = _depth_first(root, children)
            stray -= len(spans)
            if (identity := hash((trace_id, span_id))) in self._seen:
                self.left_out[LeftOut.REPEATED_TRACES] += 1
                continue
            self._seen.add(identity)
            error = (root[0].status or _Status()).message or ""
            traces.append(SavedTrace(trace_id.lower(), Trace(spans, resource, error)))
        self.left_out[LeftOut.STRAY_SPANS] += stray
        return traces


def _depth_first(
    root: tuple[_Span, Attributes], children: dict[str, list[tuple[_Span, Attributes]]]
) -> tuple[Span, ...]:
    spans: list[Span] = []
    pending = [(root, -1)]
    while pending:
        (span, attributes), parent = pending.pop()
        if below := children.get(span.span_id):
            below.sort(key=lambda entry: entry[0].start_time_unix_nano)
            pending += [(entry, len(spans)) for entry in reversed(below)]
        start, end = span.start_time_unix_nano, span.end_time_unix_nano
        spans.append(Span(span.name, start, max(start, end), parent, attributes))
    return tuple(spans)


def _attributes(pairs: tuple[_Attribute, ...]) -> Attributes:
    """Tailsnap writes no arrays or maps, so those that a pipeline added are passed over."""
    found: dict[str, str | bool | int | float] = {}
    for pair in pairs:
        if (value := pair.value) is None:
            continue
        if value.string_value is not None:
            found[pair.key] = value.string_value
        elif value.int_value is not None:
            found[pair.key] = value.int_value
        elif value.bool_value is not None:
            found[pair.key] = value.bool_value
        elif value.double_value is not None:
            found[pair.key] = value.double_value
    return found
