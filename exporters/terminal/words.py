"""What the waterfall says about a call and about each of its rows."""

import time
from collections.abc import Iterator

from ..envelope import INVALID_TRACEPARENT
from ..model import Trace
from .rows import EVENT, Row

LOW_COVERAGE = 0.9
_UNITS = ((10**9, "s"), (10**6, "ms"), (10**3, "µs"), (1, "ns"))
_OUTCOMES = {
    "unwound": "unwound by an exception, longjmp or panic",
    "exited": "the thread exited in mid-call",
    "still_running": "still running",
}
_TIMES = {"on_cpu": "on CPU", "blocked": "blocked", "runnable": "runnable", "unknown": "unknown"}
_WAITS = {"syscall": "in", "waker": "woken by", "ran_instead": "waiting behind"}


def duration(nanoseconds: int) -> str:
    """To three figures."""
    scale, unit = _unit(nanoseconds)
    value = nanoseconds / scale
    return f"{value:.{0 if scale == 1 or value >= 99.95 else 1 if value >= 9.995 else 2}f} {unit}"


def threshold(trace: Trace) -> str:
    limit = trace.root.attributes.get("tailsnap.threshold_ns")
    if isinstance(limit, int) and limit:
        scale, unit = _unit(limit)
        return f"(slower than {limit / scale:g} {unit})"
    return "(snapshot)" if trace.root.attributes.get("tailsnap.outcome") == "snapshot" else ""


def process(trace: Trace) -> str:
    resource, attributes = trace.resource, trace.root.attributes
    name = resource.get("process.executable.name") or resource.get("service.name", "")
    pid, tid = resource.get("process.pid"), attributes.get("thread.id")
    if name == "unknown_service":
        words = [f"pid {pid}" if pid else ""]
    else:
        words = [f"{name}[{pid}]" if pid else str(name)]
    if tid and tid != pid and trace.root.name != f"thread {tid}":
        thread = attributes.get("thread.name", name)
        words.append(f"thread {tid}" if thread == name else f"thread {thread}[{tid}]")
    return " ".join(filter(None, words))


def times(trace: Trace) -> Iterator[tuple[str, str]]:
    """Each state that the call was in, and for how long in the unit of the call's length."""
    scale, _ = _unit(trace.root.end - trace.root.start)
    decimals = len(duration(trace.root.end - trace.root.start).split()[0].partition(".")[2])
    for state, label in _TIMES.items():
        spent = trace.root.attributes.get(f"tailsnap.time.{state}_ns")
        if isinstance(spent, int) and round(spent / scale, decimals):
            yield state, f"{label} {spent / scale:.{decimals}f}"


def cautions(trace: Trace) -> Iterator[str]:
    attributes = trace.root.attributes
    outcome = _OUTCOMES.get(str(attributes.get("tailsnap.outcome")))
    problem = attributes.get("tailsnap.decode_error")
    if outcome or (trace.error and not problem):
        yield outcome or trace.error
    coverage = attributes.get("tailsnap.coverage")
    if problem:
        yield f"not decoded: {problem}"
    elif isinstance(coverage, int | float) and 0 <= coverage < LOW_COVERAGE:
        percent = int(coverage * 100 + 1e-9)
        share = f"only {percent}%" if percent else "under 1%" if coverage else "none"
        yield f"the evidence covers {share} of this call"
    if INVALID_TRACEPARENT in attributes:
        yield f'ignored the invalid traceparent "{attributes[INVALID_TRACEPARENT]}"'


def arguments(trace: Trace) -> Iterator[str]:
    for key, value in trace.root.attributes.items():
        if not key.startswith(("tailsnap.", "code.", "thread.")):
            yield f'{key}="{value}"' if isinstance(value, str) else f"{key}={value}"


def is_estimated(row: Row) -> bool:
    return bool(row.total("tailsnap.estimated") or row.total("tailsnap.end_estimated"))


def notes(row: Row) -> Iterator[str]:
    if not (row.smaller or row.skipped):
        for key, label in _WAITS.items():
            if who := _longest(row, f"tailsnap.wait.{key}"):
                yield f"{label} {who}"
        # Samples cannot tell one long call from many short ones, so only PT's count is "calls".
        counted = all("tailsnap.calls" in span.attributes for span in row.spans)
        if counted and (calls := row.total("tailsnap.calls")) > 1:
            yield f"{calls:,} calls"
        elif len(row.spans) > 1 and not row.total("tailsnap.folded"):
            yield f"{len(row.spans):,} stretches"
        if row.folded and row.is_state:  # its bar has to show the state
            yield "folded"
    yield from counters(row)


def counters(row: Row) -> Iterator[str]:
    for key in row.events():
        if total := row.total(key):
            yield f"{_count(total)} {key.removeprefix(EVENT)}"


def clock(trace: Trace) -> str:
    """When the call began, to find it in a log. A recording may have only a clock since boot."""
    seconds, nanoseconds = divmod(trace.root.start, 10**9)
    if seconds < 10**9:
        return ""
    return f"began {time.strftime('%H:%M:%S', time.localtime(seconds))}.{nanoseconds // 10**6:03}"


def _longest(row: Row, attribute: str) -> str:
    """The value that accounts for the most time, and whether it accounts for all of it."""
    spent: dict[object, int] = {}
    for span in row.spans:
        value = span.attributes.get(attribute)
        spent[value] = spent.get(value, 0) + span.end - span.start
    known = [value for value in spent if value]
    if not known:
        return ""
    most = max(known, key=spent.__getitem__)
    return f"{most}" if len(spent) == 1 else f"{most} for {duration(spent[most])}"


def _unit(nanoseconds: int) -> tuple[int, str]:
    return next((each for each in _UNITS if nanoseconds >= each[0] * 0.9995), _UNITS[-1])


def _count(number: int) -> str:
    for scale, prefix in ((10**9, "G"), (10**6, "M")):
        if number >= scale:
            return f"{number / scale:.1f}{prefix}"
    return f"{number:,}"
