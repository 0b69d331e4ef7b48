"""Version 1 of a packed trace, as MessagePack, and its conversion to a `Trace`.

These classes are the format on disk. No field here is ever renamed, removed or given another
meaning, whatever becomes of the classes in memory.

To keep a new field, add it at the end of its class here, with a default that means "not
recorded", and to both `of` and `load`. Earlier releases skip it, and earlier files get the
default. A change that earlier releases would misread needs a module for version 2 beside this one.
"""

from collections.abc import Mapping
from typing import Self

import msgspec

from .model import Span, Trace
from .pacing import paced

VERSION = 1

_Attributes = Mapping[str, str | bool | int | float]


class SpanV1(msgspec.Struct, frozen=True, gc=False):
    name: str
    start: int
    end: int
    parent: int
    attributes: _Attributes = msgspec.field(default_factory=dict)

    @classmethod
    def of(cls, span: Span) -> Self:
        return cls(span.name, span.start, span.end, span.parent, span.attributes)

    def load(self) -> Span:
        return Span(
            name=self.name,
            start=self.start,
            end=self.end,
            parent=self.parent,
            attributes=self.attributes,
        )


class TraceV1(msgspec.Struct, frozen=True):
    spans: tuple[SpanV1, ...]
    resource: _Attributes = msgspec.field(default_factory=dict)
    error: str = ""
    traceparent: str = ""
    counters: Mapping[str, tuple[tuple[int, int], ...]] = msgspec.field(default_factory=dict)
    link: str = ""

    @classmethod
    def of(cls, trace: Trace) -> Self:
        return cls(
            spans=tuple(map(SpanV1.of, trace.spans)),
            resource=trace.resource,
            error=trace.error,
            traceparent=trace.traceparent,
            counters=trace.counters,
            link=trace.link,
        )

    def load(self) -> Trace:
        return Trace(
            spans=tuple(span.load() for span in paced(self.spans)),
            resource=self.resource,
            error=self.error,
            traceparent=self.traceparent,
            counters=self.counters,
            link=self.link,
        )


class RecordV1(msgspec.Struct, frozen=True):
    trace: TraceV1
    trace_id: bytes
    root_id: int
    remote_parent: int = 0
