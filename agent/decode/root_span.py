"""What the root span says of a call before anything is decoded."""

from ...exporters.model import Attributes, Span, Trace
from ...exporters.text import printable
from ..model.snapshot import Call, Outcome, Snapshot, Thread

TRACEPARENT = "traceparent"

_ERRORS = {
    Outcome.UNWOUND: "the call ended by an exception, a longjmp or a panic",
    Outcome.EXITED: "the thread exited during the call",
}


def bare_trace(snapshot: Snapshot, problem: str) -> Trace:
    """The root span alone, for a snapshot that could not be decoded."""
    call = snapshot.call or _whole_snapshot(snapshot)
    length = max(0, call.end - call.start)
    blocked = min(call.blocked, length)
    runnable = min(call.runnable, length - blocked)
    attributes = {
        **call_attributes(snapshot, call),
        **time_attributes(length, blocked, runnable, unknown=length - blocked - runnable),
        "tailsnap.coverage": 0.0,
        "tailsnap.duration_ns": length,
        "tailsnap.decode_error": printable(problem),
    }
    start = call.start + snapshot.epoch_offset
    return Trace(
        (Span(printable(call.function), start, start + length, -1, attributes),),
        error=error_of(call),
        traceparent=traceparent_of(call),
    )


def thread_call(thread: Thread, start: int, end: int) -> Call:
    """Stands in for a call where the whole thread is the trace."""
    return Call("", thread.name or f"thread {thread.tid}", thread, start, end, Outcome.SNAPSHOT)


def call_attributes(snapshot: Snapshot, call: Call) -> Attributes:
    attributes = {
        printable(name): printable(value) if isinstance(value, str) else value
        for name, value in call.attributes.items()
        if name != TRACEPARENT
    }
    attributes |= {
        "tailsnap.mode": snapshot.mode.value,
        "tailsnap.callgraph": snapshot.callgraph.value,
        "tailsnap.outcome": call.outcome.value,
        "thread.id": call.thread.tid,
    }
    if call.thread.name:
        attributes["thread.name"] = printable(call.thread.name)
    if call.trigger:
        attributes["tailsnap.trigger"] = printable(call.trigger)
        attributes["code.function.name"] = printable(call.function)
    if call.threshold is not None:
        attributes["tailsnap.threshold_ns"] = call.threshold
    if call.end_estimated:
        attributes |= {"tailsnap.end_estimated": True, "tailsnap.estimated": True}
    return attributes | {event_attribute(event): count for event, count in call.counts.items()}


def event_attribute(event: str) -> str:
    return f"tailsnap.event.{printable(event)}"


def time_attributes(length: int, blocked: int, runnable: int, unknown: int) -> Attributes:
    return {
        "tailsnap.time.on_cpu_ns": length - blocked - runnable - unknown,
        "tailsnap.time.blocked_ns": blocked,
        "tailsnap.time.runnable_ns": runnable,
        "tailsnap.time.unknown_ns": unknown,
    }


def error_of(call: Call) -> str:
    return _ERRORS.get(call.outcome, "")


def traceparent_of(call: Call) -> str:
    return str(call.attributes.get(TRACEPARENT, ""))


def _whole_snapshot(snapshot: Snapshot) -> Call:
    times = [sample.time for sample in snapshot.samples]
    times += (time for wait in snapshot.waits for time in (wait.start, wait.end))
    thread = snapshot.threads[0] if snapshot.threads else Thread(0, 0, "")
    return thread_call(thread, min(times, default=0), max(times, default=0))
