"""A trace's cause: the one that it carries, or else a rougher one, by time alone."""

import re
from collections import Counter
from dataclasses import dataclass
from functools import lru_cache

from .. import attributes as names
from ..model import Attributes, Span, Trace
from ..text import printable

UNKNOWN = "unknown"
_LEAST_SHARE = 0.25  # of the call, for a cause by time alone

_DOING = {
    "cpu": "on CPU",
    "runnable": "waiting for a CPU",
    "throttled": "held back by the CPU limit",
    "queued": "queued",
    "other_work": "serving other work",
    "lock": "waiting for a lock",
    "gil": "waiting for the GIL",
    "gc": "on garbage collection",
    "network": "waiting for the network",
    "disk": "waiting for the disk",
    "timer": "sleeping",
    "page_fault": "waiting for page faults",
    "other": "blocked",
    UNKNOWN: "unknown",
}
_KINDS_OF_SPANS = {
    names.RUNNABLE: "runnable",
    names.QUEUED: "queued",
    names.OTHER_WORK: "other_work",
    names.UNTRACED: UNKNOWN,
    names.DECODE_ERROR: UNKNOWN,
    names.OTHER: UNKNOWN,
}
# For waits that carry no reason. `read`, `write` and `poll` could be for anything.
_KINDS_OF_SYSCALLS = {
    syscall: kind
    for kind, syscalls in {
        "lock": "futex flock semop semtimedop",
        "timer": "nanosleep clock_nanosleep",
        "disk": "fsync fdatasync sync_file_range msync pread64 pwrite64",
        "network": "accept accept4 connect recvfrom recvmsg sendto sendmsg",
    }.items()
    for syscall in syscalls.split()
}
_SYSTEM_NAME = re.compile(
    r"__|_IO_|_int_|_dl_|pthread_|futex_|lll_|sem_|std::|core::|internal/"
    r"|(runtime|syscall|sync|time|os|net)\."
    r"|(u|nano|clock_nano)?sleep$|p?(read|write)(v|64)?$|f(data)?sync$|(recv|send)(from|to|msg)?$"
    r"|p?(poll|select)$|epoll_p?wait$|syscall$|connect$|mem(cpy|move|set|cmp)$|[mc]alloc$|free$"
)


@dataclass(frozen=True, slots=True)
class TraceCause:
    function: str
    kind: str
    time: int | None = None  # nanoseconds of that kind, in that function
    normal: int | None = None  # the same in a normal call
    derived: bool = False  # the trace carried none

    @property
    def doing(self) -> str:
        return doing(self.kind)


def doing(kind: str) -> str:
    return _DOING.get(kind, kind)


def nanoseconds(attributes: Attributes, key: str) -> int | None:
    value = attributes.get(key)
    return value if type(value) is int and 0 <= value < 1 << 63 else None


def carried_cause(trace: Trace) -> TraceCause | None:
    attributes = trace.root.attributes
    if names.CAUSE_KIND not in attributes:
        return None
    return TraceCause(
        printable(str(attributes.get(names.CAUSE_FUNCTION, ""))),
        printable(str(attributes[names.CAUSE_KIND])),
        nanoseconds(attributes, names.CAUSE_TIME),
        nanoseconds(attributes, names.CAUSE_NORMAL),
    )


def cause_of(trace: Trace) -> TraceCause:
    return carried_cause(trace) or _by_time_alone(trace)


@lru_cache(maxsize=4096)
def looks_like_system_code(name: str) -> bool:
    """For where there is only a name to go by."""
    return bool(_SYSTEM_NAME.match(name))


def _by_time_alone(trace: Trace) -> TraceCause:
    root, spans = trace.root, trace.spans
    own = [span.end - span.start for span in spans]
    owners = [root.name]
    for span in spans[1:]:
        own[span.parent] -= span.end - span.start
        owners.append(span.name if _is_the_programs(span) else owners[span.parent])
    spent: Counter[tuple[str, str]] = Counter()
    for span, owner, time in zip(spans, owners, own, strict=True):
        spent[owner, _kind(span)] += time
    [((function, kind), time)] = spent.most_common(1)
    is_thin = time <= _LEAST_SHARE * (root.end - root.start)
    if is_thin or kind == UNKNOWN or names.DECODE_PROBLEM in root.attributes:
        return TraceCause("", UNKNOWN, derived=True)
    return TraceCause(printable(function), printable(kind), time, derived=True)


def _is_the_programs(span: Span) -> bool:
    return not (
        span.name.startswith("[")
        or names.INTERNAL in span.attributes
        or looks_like_system_code(span.name)
    )


def _kind(span: Span) -> str:
    if span.name != names.BLOCKED:
        return _KINDS_OF_SPANS.get(span.name, "cpu")
    by_syscall = _KINDS_OF_SYSCALLS.get(str(span.attributes.get(names.WAIT_SYSCALL)), "other")
    return str(span.attributes.get(names.WAIT_REASON, by_syscall))
