"""Walks a recording's buffers, and sorts their branches by thread."""

import heapq
import re
from array import array
from bisect import bisect_left, bisect_right
from collections import Counter, defaultdict
from collections.abc import Callable, Generator, Iterable, Iterator
from functools import cache, partial
from itertools import pairwise
from operator import attrgetter

from ...binaries.mappings import Mappings
from ...model.snapshot import PtBuffer, PtRecording, Region, Snapshot, Switch
from ..address_space import AddressSpace
from . import _flow
from .branches import RECORD_WORDS, RUN_RECORDS, Branches, BranchRun, Functions
from .x86_64_blocks import Block, describe_block

_NEVER = 2**62
_TSC_ENABLED = 1 << 10  # of IA32_RTIT_CTL, which perf's config mirrors
_MTC_PERIOD_SHIFT = 14
_PSB = re.compile(b"\x02\x82" * 8)

_Turn = tuple[int, int, Switch]  # from this time on: the version of the code, and the thread


def read_branches(snapshot: Snapshot, spaces: Callable[[int], AddressSpace]) -> Branches:
    functions, errors, recording, call = Functions(), Counter[str](), snapshot.pt, snapshot.call
    if recording is None:
        return Branches(functions, ())
    if not recording.config & _TSC_ENABLED:
        errors["pt_no_time"] += 1
    code = _Code(snapshot.regions, spaces, functions)
    schedules = _schedules(snapshot, recording)

    def runs_of(ring: list[PtBuffer]) -> Iterator[BranchRun]:
        turns = list(code.turns(schedules(ring[0])))
        start = partial(_walker, recording, code, turns)
        reached = None
        for buffer in ring:
            walker = start(_since(buffer.data, call.start, start) if call else buffer.data)
            reached = yield from _runs(walker, turns, reached)
            errors.update({reason: count for reason, count in walker.errors().items() if count})

    rings = defaultdict(list)
    for buffer in recording.buffers:
        if buffer.data and not (call and buffer.cpu < 0 and buffer.tid != call.thread.tid):
            rings[buffer.tid, buffer.cpu].append(buffer)
    runs = heapq.merge(*map(runs_of, rings.values()), key=lambda run: run[1][0])
    return Branches(functions, runs, errors)


def _runs(
    walker: _flow.Walker, turns: list[_Turn], reached: int | None
) -> Generator[BranchRun, None, int | None]:
    """Those after the time `reached`, and the last one's time.

    Successive snapshots of one ring repeat what was not overwritten between them.
    """
    turn, last = 0, reached
    while True:
        records, starts = walker.walk(RUN_RECORDS)
        if not records:
            return last
        words = memoryview(records).cast("q")
        times = words[::RECORD_WORDS]
        fresh = 0 if reached is None else bisect_right(times, reached) * RECORD_WORDS
        last, reached = times[-1], reached if fresh == len(words) else None
        bounds = [0, *(start // 8 for start in memoryview(starts).cast("q")), len(words)]
        for later, (start, end) in enumerate(pairwise(bounds)):
            _, _, owner = turns[turn + later]
            if owner.tid >= 0 and (run := words[max(start, fresh) : end]):
                yield (owner.pid, owner.tid), run
        turn += len(bounds) - 2


def _walker(
    recording: PtRecording, code: "_Code", turns: list[_Turn], data: bytes | memoryview
) -> _flow.Walker:
    mtc_period = recording.config >> _MTC_PERIOD_SHIFT & 0xF
    return _flow.Walker(
        data,
        array("q", (word for time, version, _ in turns for word in (time, version))),
        code.describe,
        recording.cpu_model,
        (*recording.tsc_ctc_ratio, mtc_period, recording.max_nonturbo_ratio),
        (recording.time_shift, recording.time_mult, recording.time_zero, recording.reference),
    )


def _since(data: bytes, start: int, walker: Callable[[memoryview], _flow.Walker]) -> memoryview:
    """From the last PSB before `start`. A short call needs little of its thread's history."""
    view, points = memoryview(data), [found.start() for found in _PSB.finditer(data)]

    def is_late(point: int) -> bool:
        records, _ = walker(view[point:]).walk(1)
        return not records or not 0 < memoryview(records).cast("q")[0] < start

    early = bisect_left(points, True, key=is_late)
    return view[points[early - 1] :] if early else view


def _schedules(snapshot: Snapshot, recording: PtRecording) -> Callable[[PtBuffer], list[Switch]]:
    """Who ran when, for each buffer."""
    threads = (*snapshot.threads, *([snapshot.call.thread] if snapshot.call else ()))
    pids = {thread.tid: thread.pid for thread in threads}
    by_cpu = defaultdict(list)
    for switch in sorted(recording.switches, key=attrgetter("time")):
        if 0 <= switch.time < _NEVER:
            by_cpu[switch.cpu].append(switch)

    def schedule(buffer: PtBuffer) -> list[Switch]:
        first = Switch(0, buffer.cpu, pids.get(buffer.tid, buffer.tid), buffer.tid)
        return [first, *by_cpu[buffer.cpu]]

    return schedule


class _Code:
    """Numbers each process's code, anew whenever a mapping replaces another."""

    def __init__(
        self, regions: Iterable[Region], spaces: Callable[[int], AddressSpace], functions: Functions
    ) -> None:
        self._functions = functions
        self._regions: dict[int, list[Region]] = defaultdict(list)
        for region in regions:
            self._regions[region.pid].append(region)
        self._versions: list[tuple[int, int]] = []  # pid, and the last moment of that version
        self._spaces = cache(spaces)
        self._mappings = cache(lambda pid: Mappings(self._regions[pid]))
        self._changes = cache(self._find_changes)
        self._number = cache(self._add_version)
        self.describe = cache(self._describe)

    def turns(self, schedule: list[Switch]) -> Iterator[_Turn]:
        ends = [*(switch.time for switch in schedule[1:]), _NEVER]
        for switch, end in zip(schedule, ends, strict=True):
            changes, time = self._changes(switch.pid), switch.time
            while time < end:
                change = changes[bisect_right(changes, time)]
                yield time, self._number(switch.pid, change - 1), switch
                time = change

    def _find_changes(self, pid: int) -> list[int]:
        return [*(time for time in self._mappings(pid).changes if time < _NEVER), _NEVER]

    def _add_version(self, pid: int, time: int) -> int:
        self._versions.append((pid, time))
        return len(self._versions) - 1

    def _describe(self, version: int, address: int) -> Block:
        pid, time = self._versions[version]
        space, code = self._spaces(pid), memoryview(b"")
        if region := self._mappings(pid).region(address, time):
            code = (space.code(region) or code)[address - region.start :]
        return describe_block(address, code, space.function(address, time), self._functions)
