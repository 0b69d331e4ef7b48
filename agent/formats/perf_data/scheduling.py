"""Context switches: as each thread's waits, and as each CPU's succession of threads."""

from collections.abc import Collection, Iterator
from enum import IntEnum

from ...model.snapshot import Stack, Switch, Wait
from ...perf.event_names import SWITCH_EVENTS
from ...perf.format import IDS, Misc, RecordType
from .container import too_large
from .events import Events
from .samples import MAX_SAMPLES, SampleStore


class _Step(IntEnum):
    IN = 0
    BLOCKED = 1
    PREEMPTED = 2
    TRACE_START = 3


class Scheduling:
    RECORDS = frozenset((RecordType.SWITCH, RecordType.SWITCH_CPU_WIDE, RecordType.ITRACE_START))

    def __init__(self) -> None:
        self._steps: list[tuple[int, int, int, int, _Step]] = []  # time, pid, tid, cpu

    def add(
        self, kind: int, misc: int, body: bytes, time: int, pid: int, tid: int, cpu: int
    ) -> None:
        if len(self._steps) == MAX_SAMPLES:
            raise too_large(f"{MAX_SAMPLES:,} context switches")
        if kind == RecordType.ITRACE_START:
            step, (pid, tid) = _Step.TRACE_START, IDS.unpack_from(body)
        elif misc & Misc.SWITCH_OUT:
            step = _Step.PREEMPTED if misc & Misc.SWITCH_OUT_PREEMPT else _Step.BLOCKED
        else:
            step = _Step.IN
        self._steps.append((time, pid, tid, cpu, step))

    def traced(self) -> set[tuple[int, int]]:
        """The threads for which a hardware trace began."""
        return {(pid, tid) for _, pid, tid, _, step in self._steps if step == _Step.TRACE_START}

    def switches(self) -> tuple[Switch, ...]:
        switches = []
        running: dict[int, tuple[int, int]] = {}
        for time, pid, tid, cpu, step in self._in_order():
            ids = (pid, tid) if step in (_Step.IN, _Step.TRACE_START) and tid > 0 else (-1, -1)
            if running.get(cpu) != ids:
                running[cpu] = ids
                switches.append(Switch(time, cpu, *ids))
        return tuple(switches)

    def waits(self, pids: Collection[int], events: Events, store: SampleStore) -> Iterator[Wait]:
        """These records tell of no wake-ups, so a blocked thread is blocked until it runs."""
        indexes = enumerate(store.event_indexes() if self._steps else ())
        of_switches = [n for n, index in indexes if events.all[index].counter in SWITCH_EVENTS]
        samples = iter(store.in_order(of_switches))
        upcoming = next(samples, None)
        latest: dict[int, Stack] = {}  # by tid: the stack of the switch in progress
        away: dict[int, tuple[int, _Step, Stack | None]] = {}
        for time, pid, tid, _, step in self._in_order():
            while upcoming and upcoming.time <= time:
                latest[upcoming.tid] = upcoming.stack
                upcoming = next(samples, None)
            if pid not in pids or tid <= 0 or step == _Step.TRACE_START:
                continue
            if step != _Step.IN:
                away[tid] = time, step, latest.pop(tid, None)
            elif tid in away:
                start, why, stack = away.pop(tid)
                yield Wait(pid, tid, start, start if why == _Step.PREEMPTED else time, time, stack)

    def _in_order(self) -> list[tuple[int, int, int, int, _Step]]:
        self._steps.sort(key=lambda step: step[0])
        return self._steps
