"""The always-on part of capture: rings, the ticks that fill them, and the scheduler's hooks."""

import logging
import os
from collections.abc import Callable, Collection, Iterable
from contextlib import ExitStack
from typing import Self

from ...bpf.layout import RecordKind
from ...bpf.loading import ProgramType, attach_raw_tracepoint
from ...bpf.programs import Programs
from ...bpf.records import PERF_HEADER_BYTES, PREFIX_BYTES, Prefix, StrandId
from ...bpf.rings import RingKind
from ..hardware.choice import Choice
from ..perf.cpus import Incarnations, incarnations, present_cpus
from ..perf.event import Attr, EventType, Flag, PerfEvent, Software, open_with_program
from ..perf.node_timer import NodeTimer
from ..perf.rings import OverwritingRing
from .holders import attach_holder_programs
from .rings import RingsOfKind, ring_sizes
from .ticks import Ticks

log = logging.getLogger(__name__)

ALL_CPUS = 2**64 - 1
_PEEK = PERF_HEADER_BYTES + PREFIX_BYTES
_SAMPLE = 9
_DISORDER = 1_000_000  # a record is written a little after its time was taken
_TRACEPOINTS = (
    ("on_thread_gone", "sched_process_exit"),
    ("on_thread_gone", "sched_process_exec"),
    ("on_waking", "sched_waking"),
    ("on_switch_in", "sched_switch"),
    ("on_switch_out", "sched_switch"),
)


def _timer(period: int) -> Attr:
    return Attr(type=EventType.SOFTWARE, config=Software.CPU_CLOCK, sample_period=period)


class Recorder:
    def __init__(self, programs: Programs, choice: Choice) -> None:
        self._programs = programs
        self._choice = choice
        self._deadline_timer: NodeTimer | None = None
        with ExitStack() as stack:
            self.rings = {
                kind: stack.enter_context(RingsOfKind(kind, sizes, programs.record_rings))
                for kind, sizes in ring_sizes(present_cpus()).items()
            }
            self._ticks = Ticks(programs, choice)
            stack.callback(self._ticks.close)
            self.review(incarnations())
            # The node's first per-thread event takes milliseconds to open. Let this be it,
            # and not one that a call is waiting for.
            stack.enter_context(
                PerfEvent(Attr(type=EventType.SOFTWARE, config=Software.DUMMY), pid=0)
            )
            for name, tracepoint in _TRACEPOINTS:
                program = programs.load(name, ProgramType.RAW_TRACEPOINT)
                stack.callback(os.close, attach_raw_tracepoint(program, tracepoint))
            attach_holder_programs(programs, stack)
            self._resources = stack.pop_all()
        self.has_fast_ticks = choice.tick_frequency is None

    @property
    def ring_bytes(self) -> int:
        return sum(ring.size for rings in self.rings.values() for _, ring in rings)

    def review(self, cpus: Incarnations) -> None:
        """About once a second, with the CPUs that are online."""
        for rings in self.rings.values():
            rings.review(cpus)
        self._ticks.review(cpus)
        self._programs.slots.review()

    def tick(self, pids: Collection[int]) -> None:
        """Wherever these processes may run."""
        self._ticks.watch(pids)

    def check_deadlines(self, period: int | None) -> None:
        """Looks for sleeping calls that are due, this often."""
        if self._deadline_timer and self._deadline_timer.period != period:
            self._deadline_timer.close()
            self._deadline_timer = None
        if period and not self._deadline_timer:
            program = self._programs.load("on_deadline_timer", ProgramType.PERF_EVENT)
            self._deadline_timer = NodeTimer(period, program)

    def fast_ticks(self, tid: int) -> list[PerfEvent]:
        """For one thread, so that no other pays for them."""
        frequency = self._ticks.fast_frequency
        program = self._ticks.program(frequency)
        attrs = [_timer(10**9 // frequency)]
        if self._choice.callgraph.uses_lbr:
            attrs = [attr for attr, _ in self._choice.tick_attrs(frequency)]
        return _opened(lambda attr: open_with_program(attr, program, pid=tid), attrs)

    def keep_lbr(self, tid: int) -> list[PerfEvent]:
        """The kernel saves a thread's LBR over a switch only if it has an LBR event of its own."""
        attrs = [attr for attr, _ in self._choice.tick_attrs(1)]
        for attr in attrs:
            attr.flags |= Flag.INHERIT | Flag.INHERIT_THREAD
        return _opened(lambda attr: PerfEvent(attr, pid=tid), attrs)

    def collect(self, cpus: int, since: int, wanted: Callable[[Prefix], bool]) -> list[bytes]:
        """The wanted records from `since` on, in the rings of the CPUs in the mask."""
        both = (*self.rings[RingKind.RECENT], *self.rings[RingKind.FOLLOWED])
        rings = (ring for cpu, ring in both if cpus >> cpu % 64 & 1)
        return self._collect(rings, since, wanted)

    def collect_holders(self, since: int, wanted: Callable[[Prefix], bool]) -> list[bytes]:
        return self._collect((ring for _, ring in self.rings[RingKind.HOLDERS]), since, wanted)

    def _collect(
        self, rings: Iterable[OverwritingRing], since: int, wanted: Callable[[Prefix], bool]
    ) -> list[bytes]:
        def choose(start: bytes) -> bool | None:
            if start[0] != _SAMPLE:
                return False
            prefix = Prefix.of(start, PERF_HEADER_BYTES)
            if prefix.time < since:
                # A uprobe's program can be preempted, so its records may lie among later ones.
                by_uprobe = prefix.kind == RecordKind.CALLERS or prefix.coroutine
                return None if prefix.time < since - _DISORDER and not by_uprobe else False
            return wanted(prefix)

        return [
            record[PERF_HEADER_BYTES:] for ring in rings for record in ring.newest(_PEEK, choose)
        ]

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.check_deadlines(None)
        self._resources.close()


def writers(ring: OverwritingRing, within: int) -> set[tuple[int, StrandId]]:
    """The processes and strands that its latest bytes came from."""
    found = set()

    def note(start: bytes) -> bool:
        if start[0] == _SAMPLE:
            prefix = Prefix.of(start, PERF_HEADER_BYTES)
            found.add((prefix.pid, prefix.strand))
        return False

    ring.newest(_PEEK, note, within)
    return found


def _opened(open_event: Callable[[Attr], PerfEvent], attrs: Iterable[Attr]) -> list[PerfEvent]:
    events = []
    for attr in attrs:
        try:
            events.append(open_event(attr))
        except OSError as error:  # the thread is gone, or the PMU full: the slow ticks still run
            log.debug("no event of the thread's own: %s", error)
    return events
