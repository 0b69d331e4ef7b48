"""OTLP/JSON, one export request a line.

Protobuf's own JSON mapping will not do: OTLP wants identifiers in hex and enums as numbers.
"""

import math
from collections.abc import Iterator
from typing import Any

import msgspec

from ..envelope import Envelope
from ..model import Attributes
from ..pacing import paced
from ..resource import SCOPE, version
from ..trace_context import SAMPLED, TraceContext

_INTERNAL = 1
_ERROR = 2
_REMOTE_KNOWN = 0x100
_REMOTE = 0x200


def encode_lines(envelope: Envelope) -> Iterator[bytes]:
    resource = {"attributes": _attributes(envelope.trace.resource)}
    scope = {"name": SCOPE, "version": version()}
    for indices in envelope.requests():
        spans = [msgspec.Raw(msgspec.json.encode(_span(envelope, i))) for i in paced(indices)]
        batch = {"resource": resource, "scopeSpans": [{"scope": scope, "spans": spans}]}
        yield msgspec.json.encode({"resourceSpans": [batch]}) + b"\n"


def _span(envelope: Envelope, index: int) -> dict[str, Any]:
    span = envelope.trace.spans[index]
    parent = envelope.span_id(span.parent)
    failed = index == 0 and envelope.trace.error
    links = [_link(each) for each in envelope.links(index)]
    return {
        "traceId": envelope.trace_id.hex(),
        "spanId": f"{envelope.span_id(index):016x}",
        **({"parentSpanId": f"{parent:016x}"} if parent else {}),
        "flags": SAMPLED | _REMOTE_KNOWN | (_REMOTE if parent and index == 0 else 0),
        "name": span.name,
        "kind": _INTERNAL,
        "startTimeUnixNano": str(span.start),
        "endTimeUnixNano": str(span.end),
        "attributes": _attributes(span.attributes),
        **({"links": links} if links else {}),
        "status": {"code": _ERROR, "message": envelope.trace.error} if failed else {},
    }


def _link(context: TraceContext) -> dict[str, Any]:
    return {
        "traceId": context.trace_id.hex(),
        "spanId": f"{context.span_id:016x}",
        "flags": _REMOTE_KNOWN | _REMOTE,
    }


def _attributes(attributes: Attributes) -> list[dict[str, Any]]:
    return [{"key": key, "value": _value(value)} for key, value in attributes.items()]


def _value(value: str | bool | int | float) -> dict[str, Any]:
    if isinstance(value, str):
        return {"stringValue": value}
    if isinstance(value, bool):
        return {"boolValue": value}
    if isinstance(value, int):
        return {"intValue": str(value)}
    if math.isfinite(value):
        return {"doubleValue": value}
    return {"doubleValue": "NaN" if math.isnan(value) else "Infinity" if value > 0 else "-Infinity"}
