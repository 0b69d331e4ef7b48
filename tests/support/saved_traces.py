"""Files of traces with known causes, written by Tailsnap's own exporter."""

from dataclasses import replace

from tailsnap.exporters.envelope import pack, unpack
from tailsnap.exporters.model import Trace
from tailsnap.exporters.otlp.json_lines import encode_lines

from .sample_traces import RESOURCE, span

NORMAL_MS = 20


def caused(number, function, kind, excess_ms, root=None, helpers=0):
    """A call that spends 20 ms in `render`, as all do, and `excess_ms` in `function`."""
    start, normal = number * 1000, NORMAL_MS * 10**6
    middle, end = start + NORMAL_MS, start + NORMAL_MS + excess_ms
    attributes = {
        "tailsnap.trigger": "handle",
        "tailsnap.outcome": "returned",
        "tailsnap.cause.function": function,
        "tailsnap.cause.kind": kind,
        "tailsnap.cause.time_ns": round(excess_ms * 10**6),
        "tailsnap.cause.normal_ns": 0,
        "tailsnap.normal_ns": normal,
        **(root or {}),
    }
    spans = [
        span("handle", start, end, -1, attributes),
        span("render", start, middle, 0, {"tailsnap.normal_ns": normal}),
    ]
    for index in range(helpers):
        details = {
            "code.function.name": f"helper{index}",
            "code.file.path": "/src/shop/render.c",
            "code.line.number": index,
            "tailsnap.samples": 2,
            "tailsnap.estimated": True,
        }
        begin = start + index * NORMAL_MS / helpers
        spans.append(span(f"helper{index}", begin, begin + NORMAL_MS / helpers / 2, 1, details))
    spans.append(span(function, middle, end, 0, {"tailsnap.normal_ns": 0}))
    if kind != "cpu":
        spans.append(span("[blocked]", middle, end, len(spans) - 1, {"tailsnap.wait.reason": kind}))
    return Trace(tuple(spans), RESOURCE)


def many(count, helpers=0):
    """Of every ten: one lock of over 100 ms, three sleeps of 10 ms, and six of 2 ms on CPU."""
    for number in range(count):
        if number % 10 == 0:
            yield caused(number, "lookup", "lock", 100 + number / count, helpers=helpers)
        elif number % 10 <= 3:
            yield caused(number, "back_off", "timer", 10, helpers=helpers)
        else:
            yield caused(number, "compress", "cpu", 2, helpers=helpers)


def lines_of(trace, **changes):
    return list(encode_lines(unpack(pack(replace(trace, **changes)))))


def save(path, traces):
    with path.open("wb") as file:
        for trace in traces:
            file.writelines(lines_of(trace))
    return path
