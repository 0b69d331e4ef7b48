"""What the waterfall says about a call and about each of its rows."""

import time
from collections.abc import Iterator

from .. import attributes as names
from ..model import Trace
from ..outcome import Outcome
from .rows import Row

LOW_COVERAGE = 0.9
_UNITS = ((10**9, "s"), (10**6, "ms"), (10**3, "µs"), (1, "ns"))
_OUTCOMES = {outcome.value: outcome.caution for outcome in Outcome}
_TIMES = {
    names.TIME_ON_CPU: "on CPU",
    names.TIME_BLOCKED: "blocked",
    names.TIME_RUNNABLE: "runnable",
    names.TIME_UNKNOWN: "unknown",
}
_WAITS = {
    names.WAIT_SYSCALL: "in",
    names.WAIT_WAKER: "woken by",
    names.WAIT_RAN_INSTEAD: "waiting behind",
}


def duration(nanoseconds: int) -> str:
    """To three figures."""
    scale, unit = _unit(nanoseconds)
    value = nanoseconds / scale
    return f"{value:.{0 if scale == 1 or value >= 99.95 else 1 if value >= 9.995 else 2}f} {unit}"


def threshold(trace: Trace) -> str:
    limit = trace.root.attributes.get(names.THRESHOLD)
    if isinstance(limit, int) and limit:
        scale, unit = _unit(limit)
        return f"(slower than {limit / scale:g} {unit})"
    return "(snapshot)" if trace.root.attributes.get(names.OUTCOME) == "snapshot" else ""


def process(trace: Trace) -> str:
    resource, attributes = trace.resource, trace.root.attributes
    name = resource.get("process.executable.name") or resource.get("service.name", "")
    pid, tid = resource.get("process.pid"), attributes.get(names.THREAD_ID)
    if name == "unknown_service":
        words = [f"pid {pid}" if pid else ""]
    else:
        words = [f"{name}[{pid}]" if pid else str(name)]
    if tid and tid != pid and trace.root.name != f"thread {tid}":
        thread = attributes.get(names.THREAD_NAME, name)
        words.append(f"thread {tid}" if thread == name else f"thread {thread}[{tid}]")
    return " ".join(filter(None, words))


def times(trace: Trace) -> Iterator[tuple[str, str]]:
    """The attribute of each state that the call was in, and its time in the call's unit."""
    scale, _ = _unit(trace.root.end - trace.root.start)
    decimals = len(duration(trace.root.end - trace.root.start).split()[0].partition(".")[2])
    for state, label in _TIMES.items():
        spent = trace.root.attributes.get(state)
        if isinstance(spent, int) and round(spent / scale, decimals):
            yield state, f"{label} {spent / scale:.{decimals}f}"


def cautions(trace: Trace) -> Iterator[str]:
    attributes = trace.root.attributes
    outcome = _OUTCOMES.get(str(attributes.get(names.OUTCOME)))
    problem = attributes.get(names.DECODE_PROBLEM)
    if outcome or (trace.error and not problem):
        yield outcome or trace.error
    coverage = attributes.get(names.COVERAGE)
    if problem:
        yield f"not decoded: {problem}"
    elif isinstance(coverage, int | float) and 0 <= coverage < LOW_COVERAGE:
        percent = int(coverage * 100 + 1e-9)
        share = f"only {percent}%" if percent else "under 1%" if coverage else "none"
        yield f"the evidence covers {share} of this call"
    if names.INVALID_TRACEPARENT in attributes:
        yield f'ignored the invalid traceparent "{attributes[names.INVALID_TRACEPARENT]}"'


def arguments(trace: Trace) -> Iterator[str]:
    for key, value in trace.root.attributes.items():
        if not key.startswith(names.NAMESPACES):
            yield f'{key}="{value}"' if isinstance(value, str) else f"{key}={value}"


def is_estimated(row: Row) -> bool:
    return bool(row.total(names.ESTIMATED) or row.total(names.END_ESTIMATED))


def notes(row: Row) -> Iterator[str]:
    if not (row.smaller or row.skipped):
        for key, label in _WAITS.items():
            if who := _longest(row, key):
                yield f"{label} {who}"
        # Samples cannot tell one long call from many short ones, so only PT's count is "calls".
        counted = all(names.CALLS in span.attributes for span in row.spans)
        if counted and (calls := row.total(names.CALLS)) > 1:
            yield f"{calls:,} calls"
        elif len(row.spans) > 1 and not row.total(names.FOLDED):
            yield f"{len(row.spans):,} stretches"
        if row.folded and row.is_state:  # its bar has to show the state
            yield "folded"
    yield from counters(row)


def counters(row: Row) -> Iterator[str]:
    for key in row.events():
        if total := row.total(key):
            yield f"{_count(total)} {key.removeprefix(names.EVENT_PREFIX)}"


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
