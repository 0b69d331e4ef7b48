"""What the waterfall says about a call and about each of its rows."""

import time
from collections.abc import Iterator

from .. import attributes as names
from ..model import Trace
from ..outcome import Outcome
from ..report.causes import UNKNOWN, TraceCause, looks_like_system_code
from ..wait_reason import WaitReason, WakerState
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
    names.WAIT_PEER: "on",
    names.WAIT_RAN_INSTEAD: "waiting behind",
    names.WAIT_WAKER: "woken by",
}
_WAKER_STATES: dict[object, str] = {
    WakerState.RUNNING: "which was running",
    WakerState.WAITING: "which was waiting in",
    WakerState.WAKING: "from",
}
_WAKER_FRAMES = 3
_IN_THE_TITLE = (names.HTTP_METHOD, names.URL_PATH, names.HTTP_STATUS)
# Where a name alone is too often `get`, `run` or `<lambda>`.
_LOCATED = (".py", ".java", ".kt", ".scala", ".js")


def duration(nanoseconds: int) -> str:
    """To three figures."""
    scale, unit = _unit(nanoseconds)
    value = nanoseconds / scale
    return f"{value:.{0 if scale == 1 or value >= 99.95 else 1 if value >= 9.995 else 2}f} {unit}"


def title(trace: Trace) -> str:
    attributes = trace.root.attributes
    path, status = attributes.get(names.URL_PATH), attributes.get(names.HTTP_STATUS)
    name = attributes.get(names.HTTP_METHOD, trace.root.name) if path else trace.root.name
    return " ".join(str(part) for part in (name, path, status) if part)


def cause(found: TraceCause, trace: Trace) -> tuple[str, str]:
    """The cause, and what it was compared with."""
    if found.kind == UNKNOWN:
        return "unknown", "the evidence is too thin to name one"
    what = found.doing if found.time is None else f"{duration(found.time)} {found.doing}"
    if found.derived:
        basis = "by time alone, as the trace was saved without a cause"
    elif found.normal is None:
        basis = "by time alone, with too few normal calls to compare"
    else:
        usual = duration(found.normal) if found.normal else "next to none"  # as it is sampled
        basis = f"a normal call spends {usual} there"
    # A request's own name is its method, which is no function.
    is_placed = found.function not in ("", trace.root.attributes.get(names.HTTP_METHOD))
    return f"{what} in {found.function}" if is_placed else what, basis


def threshold(trace: Trace) -> str:
    limit = trace.root.attributes.get(names.THRESHOLD)
    if isinstance(limit, int) and limit:
        quantile = trace.root.attributes.get(names.THRESHOLD_QUANTILE)
        if isinstance(quantile, float):
            return f"(p{quantile * 100:g} is {duration(limit)})"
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
    if attributes.get(names.INFERRED):
        yield "inferred: a rule of thumb found this call's extent"
    if names.INVALID_TRACEPARENT in attributes:
        yield f'ignored the invalid traceparent "{attributes[names.INVALID_TRACEPARENT]}"'


def arguments(trace: Trace) -> Iterator[str]:
    for key, value in trace.root.attributes.items():
        if not key.startswith(names.NAMESPACES) and key not in _IN_THE_TITLE:
            yield f'{key}="{value}"' if isinstance(value, str) else f"{key}={value}"


def is_estimated(row: Row) -> bool:
    return bool(row.total(names.ESTIMATED) or row.total(names.END_ESTIMATED))


def notes(row: Row) -> Iterator[str]:
    if not (row.smaller or row.skipped):
        if row.is_state:
            yield from _wait(row)
        if row.total(names.INFERRED):
            yield "inferred"
        if place := _location(row):
            yield place
        # Samples cannot tell one long call from many short ones, so only PT's count is "calls".
        counted = all(names.CALLS in span.attributes for span in row.spans)
        if counted and (calls := row.total(names.CALLS)) > 1:
            yield f"{calls:,} calls"
        elif row.places:
            yield f"scraps from {row.places:,} places"
        elif len(row.spans) > 1 and not row.total(names.FOLDED):
            yield f"{len(row.spans):,} stretches"
        if row.folded and row.is_state:  # its bar has to show the state
            yield "folded"
    yield from counters(row)


def counters(row: Row) -> Iterator[str]:
    for key in row.events():
        if total := row.total(key):
            yield f"{_count(total)} {key.removeprefix(names.EVENT_PREFIX)}"
    if scaled := str(row.first(names.ESTIMATED_EVENTS) or "").split():
        yield f"estimated from a shared register: {', '.join(scaled)}"


def clock(trace: Trace) -> str:
    """When the call began, to find it in a log. A recording may have only a clock since boot."""
    seconds, nanoseconds = divmod(trace.root.start, 10**9)
    if seconds < 10**9:
        return ""
    return f"began {time.strftime('%H:%M:%S', time.localtime(seconds))}.{nanoseconds // 10**6:03}"


def _wait(row: Row) -> Iterator[str]:
    reason = row.first(names.WAIT_REASON)
    if has_reason := reason not in (None, WaitReason.OTHER):
        yield str(reason).replace("_", " ")
    for key, label in _WAITS.items():
        who = _longest(row, key)
        # The reason says which kind of interrupt it was.
        if who and not (key == names.WAIT_WAKER and who.startswith("interrupt") and has_reason):
            yield f"{label} {who}"
    held = [span for span in row.spans if span.attributes.get(names.WAIT_WAKER_STACK)]
    if held:
        attributes = max(held, key=lambda span: span.end - span.start).attributes
        stack = str(attributes[names.WAIT_WAKER_STACK]).split("\n")
        own = [name for name in stack if not looks_like_system_code(name)] or stack
        state = _WAKER_STATES.get(attributes.get(names.WAIT_WAKER_STATE), "which was in")
        waker = str(attributes.get(names.WAIT_WAKER, ""))
        if not (waker and _longest(row, names.WAIT_WAKER).startswith(waker)):
            yield f"once by {waker or 'a thread'}"  # the stack is not that of the one named above
        yield f"{state} {' ← '.join(own[:_WAKER_FRAMES])}"


def _location(row: Row) -> str:
    frame = ([each for each in row.frames if not each.is_internal] or [row])[-1]
    file, line = str(frame.first(names.CODE_FILE)), frame.first(names.CODE_LINE)
    if not file.endswith(_LOCATED):
        return ""
    return file.rpartition("/")[2] + (f":{line}" if line else "")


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
    if 10 * spent[most] < sum(spent.values()):  # naming it would blame it for the whole
        return ""
    return f"{most}" if len(spent) == 1 else f"{most} for {duration(spent[most])}"


def _unit(nanoseconds: int) -> tuple[int, str]:
    return next((each for each in _UNITS if nanoseconds >= each[0] * 0.9995), _UNITS[-1])


def _count(number: int) -> str:
    for scale, prefix in ((10**9, "G"), (10**6, "M")):
        if number >= scale:
            return f"{number / scale:.1f}{prefix}"
    return f"{number:,}"
