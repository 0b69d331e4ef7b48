"""A trace with its identifiers, packed to wait in a queue or in the spool.

`spool_v1.py` defines the packed form.
"""

import os
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import lru_cache

import msgspec

from . import attributes as names
from .model import Attributes, Span, Trace
from .pacing import paced
from .spool_v1 import RecordV1, TraceV1
from .text import printable
from .trace_context import TraceContext, parse_traceparent

MAX_REQUEST_SPANS = 512  # Jaeger has lost spans from larger requests while reporting success
MAX_VALUE = 4096
MAX_STACK_LINES = 128

# Receivers refuse 4 MiB. Neither protobuf nor JSON's escapes can double what is counted here.
_REQUEST_BYTES = 3 << 19
_SPAN_BYTES = 256
_ATTRIBUTE_BYTES = 48
_INT64 = range(-(1 << 63), 1 << 63)


@dataclass(frozen=True, slots=True)
class Envelope:
    """Every output and every retry uses the same identifiers, so that copies can be matched."""

    trace: Trace
    trace_id: bytes
    root_id: int  # the other spans count on from it
    remote_parent: int = 0

    def span_id(self, index: int) -> int:
        """For -1, the application's span above the root, or 0 when there is none."""
        return self.root_id + index if index >= 0 else self.remote_parent

    def links(self, index: int) -> list[TraceContext]:
        link = parse_traceparent(self.trace.link) if index == 0 else None
        return [link] if link else []

    def requests(self) -> Iterator[range]:
        """Splits the spans' indices into runs that each fit one request."""
        room = _REQUEST_BYTES - _size(self.trace.resource)
        first = used = 0
        for index, span in enumerate(paced(self.trace.spans)):
            size = _SPAN_BYTES + len(span.name.encode()) + _size(span.attributes)
            if index > first and (index - first == MAX_REQUEST_SPANS or used + size > room):
                yield range(first, index)
                first, used = index, 0
            used += size
        yield range(first, len(self.trace.spans))


def pack(trace: Trace) -> bytes:
    context = parse_traceparent(trace.traceparent)
    if trace.traceparent and not context:
        noted = {
            **trace.root.attributes,
            names.INVALID_TRACEPARENT: printable(trace.traceparent, 128),
        }
        trace = replace(trace, spans=(replace(trace.root, attributes=noted), *trace.spans[1:]))
    trace_id, remote_parent = (
        (context.trace_id, context.span_id) if context else (os.urandom(16), 0)
    )
    root_id = 1 + (int.from_bytes(os.urandom(8)) >> 1)

    def encode(trace: Trace) -> bytes:
        return msgspec.msgpack.encode(RecordV1(TraceV1.of(trace), trace_id, root_id, remote_parent))

    try:
        return encode(trace)
    except (UnicodeError, OverflowError):
        # Cleaning is slow, and is otherwise left to the outputs' threads.
        return encode(clean_trace(trace))


def unpack(payload: bytes) -> Envelope:
    """The envelope, with all its text safe to show. Raises ValueError when it is not one."""
    try:
        record = msgspec.msgpack.decode(payload, type=RecordV1)
    except (msgspec.DecodeError, RecursionError) as error:
        raise ValueError(f"not a trace: {error}") from None
    envelope = Envelope(record.trace.load(), record.trace_id, record.root_id, record.remote_parent)
    if (
        len(envelope.trace_id) != 16
        or not 0 < envelope.root_id <= 1 << 63
        or envelope.remote_parent < 0
    ):
        raise ValueError("not a trace: bad identifiers")
    if not envelope.trace.spans:
        raise ValueError("not a trace: no spans")
    for index, span in enumerate(envelope.trace.spans):
        if not (min(0, index - 1) <= span.parent < index and 0 <= span.start <= span.end):
            raise ValueError(f"not a trace: span {index} has a bad parent or bad times")
    return replace(envelope, trace=clean_trace(envelope.trace))


def _size(attributes: Attributes) -> int:
    return len(msgspec.msgpack.encode(attributes)) + _ATTRIBUTE_BYTES * len(attributes)


def clean_trace(trace: Trace) -> Trace:
    spans = tuple(
        Span(printable(s.name), s.start, s.end, s.parent, clean_attributes(s.attributes))
        for s in paced(trace.spans)
    )
    counters = {printable(name): samples for name, samples in trace.counters.items()}
    resource, error = clean_attributes(trace.resource), printable(trace.error)
    return Trace(spans, resource, error, "", counters, printable(trace.link))


def clean_attributes(attributes: Attributes) -> Attributes:
    return {_clean_key(key): _clean_value(key, value) for key, value in attributes.items()}


@lru_cache(maxsize=256)
def _clean_key(key: str) -> str:
    return printable(key, 255)


def _clean_value(key: str, value: str | bool | int | float) -> str | bool | int | float:
    if not isinstance(value, str):
        # OTLP's integers are signed; the digits are truer than a number that has wrapped.
        return str(value) if type(value) is int and value not in _INT64 else value
    if key not in (names.CODE_STACKTRACE, names.WAIT_WAKER_STACK):
        return printable(value, MAX_VALUE)
    lines = value.split("\n")
    if len(lines) > MAX_STACK_LINES:
        lines[MAX_STACK_LINES - 1 :] = ["…"]
    return "\n".join(map(printable, lines))
