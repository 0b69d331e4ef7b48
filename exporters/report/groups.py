"""Slow calls by trigger and cause, worst first."""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import median_low
from sys import intern

from .. import attributes as names
from ..model import Trace
from ..outcome import Outcome
from ..text import printable
from .causes import cause_of, nanoseconds

MAX_TRACE_IDS = 1000  # for each cause


@dataclass(frozen=True, slots=True)
class CauseGroup:
    """The field names are those of `report --json`. Percentiles are of the whole calls."""

    function: str
    kind: str
    calls: int
    share: float  # of the trigger's excess time
    excess_ns: int
    p50_ns: int
    p99_ns: int
    max_ns: int
    trace_ids: tuple[str, ...]  # slowest first
    example: str  # the trace of the median call


@dataclass(frozen=True, slots=True)
class TriggerGroup:
    trigger: str
    services: tuple[str, ...]
    calls: int
    excess_ns: int
    p50_ns: int
    p99_ns: int
    max_ns: int
    normal_ns: int | None
    ranked_by_time_alone: int  # calls that were compared with no normal call
    without_recorded_cause: int  # of those, the ones whose cause was worked out from their spans
    causes: tuple[CauseGroup, ...]


@dataclass(frozen=True, slots=True)
class CountedCall:
    trigger: str
    function: str
    kind: str
    duration: int
    normal: int | None
    derived: bool
    trace_id: str


class CauseTally:
    """Keeps a few numbers of each call, and none of its spans."""

    def __init__(self) -> None:
        self._calls: list[CountedCall] = []
        # A call that is reported as still running is reported again at its end, and counts once.
        self._running: dict[object, CountedCall] = {}
        self._ended: set[int] = set()
        self._services: dict[str, set[str]] = defaultdict(set)

    def add(self, trace: Trace, trace_id: str = "") -> CountedCall:
        root, cause = trace.root, cause_of(trace)
        trigger = intern(printable(str(root.attributes.get(names.TRIGGER) or root.name)))
        call = CountedCall(
            trigger,
            intern(cause.function),
            intern(cause.kind),
            root.end - root.start,
            nanoseconds(root.attributes, names.NORMAL),
            cause.derived,
            printable(trace_id),
        )
        if service := trace.resource.get("service.name"):
            self._services[trigger].add(printable(str(service)))
        thread = trace.resource.get("process.pid"), root.attributes.get(names.THREAD_ID)
        identity = hash((trigger, thread, root.start))
        if root.attributes.get(names.OUTCOME) == Outcome.STILL_RUNNING:
            self._running[identity] = call
        else:
            self._ended.add(identity)
            self._calls.append(call)
        return call

    def groups(self) -> list[TriggerGroup]:
        running = (call for key, call in self._running.items() if key not in self._ended)
        triggers: dict[str, list[CountedCall]] = defaultdict(list)
        for call in sorted((*self._calls, *running), key=lambda call: -call.duration):
            triggers[call.trigger].append(call)
        groups = (_trigger(calls, self._services[name]) for name, calls in triggers.items())
        return sorted(groups, key=lambda group: -group.excess_ns)


def _trigger(calls: Sequence[CountedCall], services: set[str]) -> TriggerGroup:
    normals = [call.normal for call in calls if call.normal is not None]
    normal = median_low(normals) if normals else None

    def excess(call: CountedCall) -> int:
        """A call from before the normal one was known is held against the later calls' normal."""
        return max(0, call.duration - ((normal or 0) if call.normal is None else call.normal))

    causes: dict[tuple[str, str], list[CountedCall]] = defaultdict(list)
    for call in calls:
        causes[call.function, call.kind].append(call)
    total = sum(map(excess, calls))
    groups = (_cause(each, sum(map(excess, each)), total) for each in causes.values())
    return TriggerGroup(
        calls[0].trigger,
        tuple(sorted(services)),
        len(calls),
        total,
        *_percentiles(calls),
        normal,
        len(calls) - len(normals),
        sum(call.derived for call in calls),
        tuple(sorted(groups, key=lambda group: -group.excess_ns)),
    )


def _cause(calls: Sequence[CountedCall], excess: int, total: int) -> CauseGroup:
    return CauseGroup(
        calls[0].function,
        calls[0].kind,
        len(calls),
        excess / total if total else 0.0,
        excess,
        *_percentiles(calls),
        tuple(call.trace_id for call in calls[:MAX_TRACE_IDS]),
        _at(calls, 50).trace_id,
    )


def _percentiles(calls: Sequence[CountedCall]) -> tuple[int, int, int]:
    return _at(calls, 50).duration, _at(calls, 99).duration, calls[0].duration


def _at(slowest_first: Sequence[CountedCall], percent: int) -> CountedCall:
    """By nearest rank, so that each percentile is a call that happened."""
    return slowest_first[-math.ceil(len(slowest_first) * percent / 100)]
