"""Reads OTLP/JSON into trees that are handy in assertions, and checks the tree's rules."""

import base64
import json
import re
from dataclasses import dataclass, field
from itertools import pairwise
from pathlib import Path

STATUSES = ("unset", "ok", "error")


@dataclass(eq=False)
class Span:
    name: str
    start: int
    end: int
    attributes: dict = field(repr=False)
    resource: dict = field(repr=False)
    status: str  # "unset", "ok" or "error"
    status_message: str = field(repr=False)
    trace_id: str = field(repr=False)
    span_id: str = field(repr=False)
    parent_id: str = field(repr=False)  # on a root, the application's span or ""
    links: list = field(default_factory=list, repr=False)  # of (trace_id, span_id)
    children: list = field(default_factory=list, repr=False)
    parent: "Span | None" = field(default=None, repr=False)

    @property
    def duration(self):
        return self.end - self.start

    def walk(self):
        """This span and its descendants, depth first."""
        pending = [self]
        while pending:
            span = pending.pop()
            yield span
            pending += reversed(span.children)

    def names(self):
        return {span.name for span in self.walk()}

    def find(self, *names):
        """The outermost spans named names[-1], somewhere below one named names[-2], and so on."""
        found, pending = [], [(self, 0)]
        while pending:
            span, matched = pending.pop()
            matched += span.name == names[matched]
            if matched == len(names):
                found.append(span)
            else:
                pending += [(child, matched) for child in reversed(span.children)]
        return found

    def time_in(self, *names):
        """Nanoseconds in the spans that `find` gives."""
        return sum(span.duration for span in self.find(*names))

    def __str__(self):
        lines, pending = [], [(self, 0)]
        while pending:
            span, depth = pending.pop()
            lines.append(f"{'  ' * depth}{span.name} {span.duration / 1e6:.3f} ms")
            pending += [(child, depth + 1) for child in reversed(span.children)]
        return "\n".join(lines)


def read_traces(path):
    """The root spans in a .jsonl file, in the file's order. A line still being written is left."""
    *lines, _ = Path(path).read_bytes().split(b"\n")
    return traces_of(json.loads(line) for line in lines if line)


def traces_of(requests):
    """The root spans in export requests, given as OTLP/JSON objects."""
    spans = {}
    for request in requests:
        for batch in request["resourceSpans"]:
            resource = attributes_of(batch["resource"])
            for scope in batch["scopeSpans"]:
                for raw in scope["spans"]:
                    span = _span(raw, resource)
                    assert (span.trace_id, span.span_id) not in spans, f"{span} came twice"
                    spans[span.trace_id, span.span_id] = span, raw.get("flags", 0) & 0x200
    roots = []
    for span, remote in spans.values():
        if span.parent_id and not remote:
            assert (span.trace_id, span.parent_id) in spans, f"{span!r} lacks its parent"
            span.parent, _ = spans[span.trace_id, span.parent_id]
            span.parent.children.append(span)
        else:
            roots.append(span)
    for span, _ in spans.values():
        span.children.sort(key=lambda child: (child.start, child.end))
        _check(span)
    return roots


def as_json(message):
    """A protobuf export request as an OTLP/JSON object."""
    from google.protobuf.json_format import MessageToDict

    request = MessageToDict(message, use_integers_for_enums=True)
    for batch in request.get("resourceSpans", ()):
        for scope in batch["scopeSpans"]:
            for span in scope["spans"]:
                for key in span.keys() & {"traceId", "spanId", "parentSpanId"}:
                    span[key] = base64.b64decode(span[key]).hex()
                for link in span.get("links", ()):
                    for key in ("traceId", "spanId"):
                        link[key] = base64.b64decode(link[key]).hex()
    return request


def attributes_of(owner):
    kinds = {"stringValue": str, "boolValue": bool, "intValue": int, "doubleValue": float}
    return {
        pair["key"]: kinds[kind](value)
        for pair in owner.get("attributes", ())
        for kind, value in pair["value"].items()
    }


def _span(raw, resource):
    assert re.fullmatch("[0-9a-f]{32}", raw["traceId"])
    assert re.fullmatch("[0-9a-f]{16}", raw["spanId"])
    status = raw.get("status", {})
    return Span(
        raw["name"],
        int(raw.get("startTimeUnixNano", 0)),
        int(raw.get("endTimeUnixNano", 0)),
        attributes_of(raw),
        resource,
        STATUSES[status.get("code", 0)],
        status.get("message", ""),
        raw["traceId"],
        raw["spanId"],
        raw.get("parentSpanId", ""),
        [(link["traceId"], link["spanId"]) for link in raw.get("links", ())],
    )


def _check(span):
    assert span.start <= span.end, f"{span!r} ends before it starts"
    assert span.attributes.get("tailsnap.duration_ns", span.duration) == span.duration
    for child in span.children:
        assert span.start <= child.start <= child.end <= span.end, f"{child!r} leaves {span!r}"
    for first, second in pairwise(span.children):
        assert first.end <= second.start, f"{first!r} overlaps {second!r}"
    times = [value for key, value in span.attributes.items() if key.startswith("tailsnap.time.")]
    assert not times or sum(times) == span.duration, f"the times of {span!r} do not add up"
