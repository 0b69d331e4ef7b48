"""The always-on part of capture: rings, the ticks that fill them, and the scheduler's hooks."""

import logging
import os
from collections.abc import Callable, Iterable
from contextlib import ExitStack
from typing import Self

from ...bpf.layout import RecordKind
from ...bpf.libbcc import attach_raw_tracepoint
from ...bpf.loading import ProgramType
from ...bpf.programs import Programs
from ...bpf.records import PERF_HEADER_BYTES, PREFIX_BYTES, Prefix
from ..hardware.choice import Choice
from ..perf.event import Attr, EventType, Flag, PerfEvent, SampleType, Software, online_cpus
from ..perf.rings import OverwritingRing
from .holders import attach_holder_programs

log = logging.getLogger(__name__)

SLOW_TICKS = 1000  # a second
FAST_TICKS = 10_000
ALL_CPUS = 2**64 - 1
_RING_BUDGET = 128 << 20
_LARGEST_RING = 4 << 20
_SMALLEST_RING = 256 << 10
_HOLDERS_SHARE = 2
_SAMPLE = 9
_DISORDER = 1_000_000  # a record is written a little after its time was taken
_TRACEPOINTS = (
    ("on_thread_gone", "sched_process_exit"),
    ("on_thread_gone", "sched_process_exec"),
    ("on_waking", "sched_waking"),
    ("on_switch_in", "sched_switch"),
    ("on_switch_out", "sched_switch"),
)


def open_with_program(attr: Attr, program: int, *, pid: int = -1, cpu: int = -1) -> PerfEvent:
    attr.flags |= Flag.DISABLED
    event = PerfEvent(attr, pid=pid, cpu=cpu)
    try:
        event.set_program(program)
        event.enable()
    except OSError:
        event.close()
        raise
    return event


def _timer(period: int) -> Attr:
    return Attr(type=EventType.SOFTWARE, config=Software.CPU_CLOCK, sample_period=period)


class Recorder:
    def __init__(self, programs: Programs, choice: Choice) -> None:
        self._programs = programs
        self._choice = choice
        self._cpus = online_cpus()
        self._ticks: list[PerfEvent] = []
        self._deadline_timer: tuple[int, PerfEvent] | None = None
        self._rings: list[tuple[int, OverwritingRing]] = []
        self._holder_rings: list[OverwritingRing] = []
        share = 1 << (_RING_BUDGET // 2 // len(self._cpus)).bit_length() - 1
        size = max(_SMALLEST_RING, min(_LARGEST_RING, share))
        output = Attr(
            type=EventType.SOFTWARE,
            config=Software.BPF_OUTPUT,
            sample_period=1,
            sample_type=SampleType.RAW,
            flags=Flag.WRITE_BACKWARD,
        )
        with ExitStack() as stack:
            for followed in (False, True):
                for cpu in self._cpus:
                    event = stack.enter_context(PerfEvent(output, cpu=cpu))
                    self._rings.append(
                        (cpu, stack.enter_context(OverwritingRing.of(event.fd, size)))
                    )
                    programs.record_rings.connect(cpu, event.fd, followed=followed)
            for cpu in self._cpus:
                event = stack.enter_context(PerfEvent(output, cpu=cpu))
                ring = stack.enter_context(OverwritingRing.of(event.fd, size // _HOLDERS_SHARE))
                self._holder_rings.append(ring)
                programs.record_rings.connect_holders(cpu, event.fd)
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
        self.ring_bytes = size * len(self._rings) + size // _HOLDERS_SHARE * len(self._cpus)
        self.has_fast_ticks = choice.tick_frequency is None
        # Loaded now, because a call that needs them cannot wait for the verifier.
        self._fast_tick = self._tick_program(min(FAST_TICKS, choice.max_frequency))

    def _tick_program(self, frequency: int) -> int:
        return self._programs.load("on_tick", ProgramType.PERF_EVENT, 10**9 // frequency)

    def tick(self, wanted: bool) -> None:
        """Ticks cost something even when gated, so they run only while a process is watched."""
        while self._ticks and not wanted:
            self._ticks.pop().close()
        if self._ticks or not wanted:
            return
        frequency = self._choice.tick_frequency or SLOW_TICKS
        sources = [(self._choice.tick_attrs(frequency), self._tick_program(frequency))]
        for index, counter in enumerate(self._choice.counters):
            program = self._programs.load("on_counter", ProgramType.PERF_EVENT, index)
            sources.append((counter.attrs, program))
        for attrs, program in sources:
            for attr, cpus in attrs:
                self._ticks += (open_with_program(attr, program, cpu=cpu) for cpu in cpus)

    def check_deadlines(self, period: int | None) -> None:
        """Looks for sleeping calls that are due, this often."""
        if self._deadline_timer and self._deadline_timer[0] != period:
            self._deadline_timer[1].close()
            self._deadline_timer = None
        if period and not self._deadline_timer:
            program = self._programs.load("on_deadline_timer", ProgramType.PERF_EVENT)
            self._deadline_timer = (
                period,
                open_with_program(_timer(period), program, cpu=self._cpus[0]),
            )

    def fast_ticks(self, tid: int) -> list[PerfEvent]:
        """For one thread, so that no other pays for them."""
        frequency = min(FAST_TICKS, self._choice.max_frequency)
        attrs = [_timer(10**9 // frequency)]
        if self._choice.callgraph.uses_lbr:
            attrs = [attr for attr, _ in self._choice.tick_attrs(frequency)]
        return _opened(lambda attr: open_with_program(attr, self._fast_tick, pid=tid), attrs)

    def keep_lbr(self, tid: int) -> list[PerfEvent]:
        """The kernel saves a thread's LBR over a switch only if it has an LBR event of its own."""
        attrs = [attr for attr, _ in self._choice.tick_attrs(1)]
        for attr in attrs:
            attr.flags |= Flag.INHERIT | Flag.INHERIT_THREAD
        return _opened(lambda attr: PerfEvent(attr, pid=tid), attrs)

    def collect(self, cpus: int, since: int, wanted: Callable[[Prefix], bool]) -> list[bytes]:
        """The wanted records from `since` on, in the rings of the CPUs in the mask."""
        rings = (ring for cpu, ring in self._rings if cpus >> cpu % 64 & 1)
        return self._collect(rings, since, wanted)

    def collect_holders(self, since: int, wanted: Callable[[Prefix], bool]) -> list[bytes]:
        return self._collect(self._holder_rings, since, wanted)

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
            record[PERF_HEADER_BYTES:]
            for ring in rings
            for record in ring.newest(PERF_HEADER_BYTES + PREFIX_BYTES, choose)
        ]

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.tick(False)
        self.check_deadlines(None)
        self._resources.close()


def _opened(open_event: Callable[[Attr], PerfEvent], attrs: Iterable[Attr]) -> list[PerfEvent]:
    events = []
    for attr in attrs:
        try:
            events.append(open_event(attr))
        except OSError as error:  # the thread is gone, or the PMU full: the slow ticks still run
            log.debug("no event of the thread's own: %s", error)
    return events
