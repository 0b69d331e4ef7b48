"""What the root span says of a call."""

from ...exporters import attributes as names
from ...exporters.model import Attributes, Span, Trace
from ...exporters.text import printable
from ..model.profile import MAX_CALLERS, Profile, Times
from ..model.snapshot import Call, CallgraphMode, Mode, Snapshot, Thread, thread_call
from .http import Exchange
from .parent import TRACEPARENT, parent_of
from .spans import count_attribute

_SERVER_ERROR = 500
_CALLER_LENGTH = 256


def root_span(profile: Profile, exchange: Exchange) -> Span:
    """On the snapshot's clock."""
    call = profile.call
    attributes = {
        **_call_attributes(call, profile.mode, profile.callgraph),
        **exchange.attributes,
        **parent_of(call, exchange).attributes,
        **_code_attributes(profile),
        **({names.ESTIMATED: True} if profile.estimated else {}),
        **({names.FOLDED: True} if profile.is_folded else {}),
        **_time_attributes(profile.times),
        names.COVERAGE: profile.coverage,
    }
    return Span(exchange.name or call.function, call.start, call.end, -1, attributes)


def bare_trace(snapshot: Snapshot, problem: str) -> Trace:
    """The root span alone, for a snapshot that could not be decoded."""
    call = snapshot.call or _whole_snapshot(snapshot)
    unparsed = Exchange()  # this runs outside the sandbox
    parent = parent_of(call, unparsed)
    length = max(0, call.end - call.start)
    blocked = min(call.blocked, length)
    runnable = min(call.runnable, length - blocked)
    attributes = {
        **_call_attributes(call, snapshot.mode, snapshot.callgraph),
        **parent.attributes,
        **_time_attributes(Times(0, blocked, runnable, unknown=length - blocked - runnable)),
        names.COVERAGE: 0.0,
        names.DURATION: length,
        names.CAUSE_FUNCTION: printable(call.function),
        names.CAUSE_KIND: "unknown",
        names.CAUSE_TIME: length,
        names.NORMAL_CALLS: 0,
        names.DECODE_PROBLEM: printable(problem),
    }
    start = call.start + snapshot.epoch_offset
    return Trace(
        (Span(printable(call.function), start, start + length, -1, attributes),),
        error=error_of(call, unparsed),
        traceparent=parent.traceparent,
        link=parent.link,
    )


def error_of(call: Call, exchange: Exchange) -> str:
    failed = exchange.status >= _SERVER_ERROR
    return call.outcome.error or (f"the reply's status was {exchange.status}" if failed else "")


def _call_attributes(call: Call, mode: Mode, callgraph: CallgraphMode) -> Attributes:
    attributes = {
        printable(name): printable(value) if isinstance(value, str) else value
        for name, value in call.attributes.items()
        if name != TRACEPARENT
    }
    attributes |= {
        names.MODE: mode.value,
        names.CALLGRAPH: callgraph.value,
        names.OUTCOME: call.outcome.value,
        names.THREAD_ID: call.thread.tid,
    }
    if call.thread.name:
        attributes[names.THREAD_NAME] = printable(call.thread.name)
    if call.trigger:
        attributes[names.TRIGGER] = printable(call.trigger)
    is_function = call.function_address or not (call.request or call.function == names.TURN)
    if call.trigger and is_function:
        attributes[names.CODE_FUNCTION] = printable(call.function)
    if call.threshold is not None:
        attributes[names.THRESHOLD] = call.threshold
    if call.end_estimated:
        attributes |= {names.END_ESTIMATED: True, names.ESTIMATED: True}
    return attributes | {count_attribute(event): count for event, count in call.counts.items()}


def _code_attributes(profile: Profile) -> Attributes:
    function, callers = profile.function, profile.callers
    attributes: dict[str, str | int] = {}
    if function and function.file:
        attributes[names.CODE_FILE] = printable(function.file)
    if function and function.line:
        attributes[names.CODE_LINE] = function.line
    if callers:
        lines = [printable(frame.name, _CALLER_LENGTH) for frame in callers[:MAX_CALLERS]]
        attributes[names.CODE_STACKTRACE] = "\n".join(lines + ["…"] * (len(callers) > MAX_CALLERS))
    return attributes


def _time_attributes(times: Times) -> Attributes:
    return {
        names.TIME_ON_CPU: times.on_cpu,
        names.TIME_BLOCKED: times.blocked,
        names.TIME_RUNNABLE: times.runnable,
        names.TIME_UNKNOWN: times.unknown,
    }


def _whole_snapshot(snapshot: Snapshot) -> Call:
    times = [sample.time for sample in snapshot.samples]
    times += (time for wait in snapshot.waits for time in (wait.start, wait.end))
    thread = snapshot.threads[0] if snapshot.threads else Thread(0, 0, "")
    return thread_call(thread, min(times, default=0), max(times, default=0))
