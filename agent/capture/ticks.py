"""The perf events that sample each CPU: its ticks, and the extra counters."""

import errno
import logging
import os
from collections import deque
from collections.abc import Collection, Iterable, Iterator
from contextlib import ExitStack, suppress

from ...bpf.loading import ProgramType
from ...bpf.programs import Programs
from ..hardware.choice import Choice
from ..hardware.events import Attrs
from ..perf.cpus import Incarnations, PerCpu, incarnations, isolated_cpus
from ..perf.event import Attr, Flag, open_with_program
from ..perf.rates import max_sample_rate, within
from ..targets.procfs import thread_ids

log = logging.getLogger(__name__)

SLOW_TICKS = 1000  # a second
FAST_TICKS = 10_000
_THREADS_A_REVIEW = 500


class Affinities:
    """Which of the isolated CPUs a watched thread may run on. No event tells of a change."""

    def __init__(self, isolated: frozenset[int]) -> None:
        self._isolated = isolated
        self._allowed: dict[int, set[int]] = {}  # by process
        self._turns: deque[int] = deque()

    def watch(self, pids: Collection[int]) -> None:
        if self._isolated:
            self._allowed = {pid: self._allowed[pid] for pid in pids if pid in self._allowed}
            for pid in pids:
                if pid not in self._allowed:
                    self._read(pid)

    def review(self) -> None:
        """Processes take turns, so that many threads cannot hold up the event loop."""
        self._turns = self._turns or deque(self._allowed)
        threads = 0
        while self._turns and threads < _THREADS_A_REVIEW:
            if (pid := self._turns.popleft()) in self._allowed:
                threads += self._read(pid)

    def _read(self, pid: int) -> int:
        allowed = self._allowed[pid] = set()
        count = 0
        for tid in thread_ids(pid):
            count += 1
            with suppress(ProcessLookupError):
                allowed |= os.sched_getaffinity(tid) & self._isolated
            if allowed == self._isolated:
                break
        return count

    def out_of_reach(self) -> frozenset[int]:
        return self._isolated.difference(*self._allowed.values())


class Ticks:
    """They cost something even when gated, so they run only where a watched thread may."""

    def __init__(self, programs: Programs, choice: Choice) -> None:
        self._programs = programs
        self._choice = choice
        self._limit = choice.max_frequency
        self._affinities = Affinities(isolated_cpus())
        self._is_wanted = False
        self._cpus = incarnations()
        self._ticks = PerCpu(self._open_ticks)
        self._counters = PerCpu(self._open_counters)
        self.program(self.fast_frequency)  # a call that needs it cannot wait for the verifier

    @property
    def frequency(self) -> int:
        return within(self._choice.tick_frequency or SLOW_TICKS, self._limit)

    @property
    def fast_frequency(self) -> int:
        return within(FAST_TICKS, self._limit)

    def program(self, frequency: int) -> int:
        return self._programs.load("on_tick", ProgramType.PERF_EVENT, 10**9 // frequency)

    def watch(self, pids: Collection[int]) -> None:
        self._is_wanted = bool(pids)
        self._affinities.watch(pids)
        self._follow()

    def review(self, cpus: Incarnations) -> None:
        """About once a second."""
        self._cpus = cpus
        self._affinities.review()
        before = self.frequency, self.fast_frequency
        self._limit = max_sample_rate()
        self.program(self.fast_frequency)
        if self.frequency != before[0]:
            self.program(self.frequency)  # first, so that the ticks pause only briefly
            self._ticks.close()
        has_fast_ticks = self._choice.tick_frequency is None
        if self.frequency != before[0] or (has_fast_ticks and self.fast_frequency != before[1]):
            fastest = self.fast_frequency if has_fast_ticks else self.frequency
            news = "kernel.perf_event_max_sample_rate has become %d: sampling at up to %d Hz"
            log.warning(news, self._limit, fastest)
        self._follow()

    def _follow(self) -> None:
        spared = self._affinities.out_of_reach() if self._is_wanted else self._cpus
        wanted = {cpu: which for cpu, which in self._cpus.items() if cpu not in spared}
        self._ticks.follow(wanted)
        self._counters.follow(wanted)

    def _open_ticks(self, cpu: int, stack: ExitStack) -> None:
        attrs = self._choice.tick_attrs(self.frequency)
        self._open(attrs, self.program(self.frequency), cpu, stack)

    def _open_counters(self, cpu: int, stack: ExitStack) -> None:
        for index, counter in enumerate(self._choice.counters):
            program = self._programs.load("on_counter", ProgramType.PERF_EVENT, index)
            self._open(counter.attrs, program, cpu, stack)

    @staticmethod
    def _open(attrs: Attrs, program: int, cpu: int, stack: ExitStack) -> None:
        # A CPU that was offline at the start is in no list. A PMU refuses another kind of core.
        listed = [attr for attr, cpus in attrs if cpu in cpus]
        for attr in _below_the_limit(listed or [attr for attr, _ in attrs]):
            try:
                stack.enter_context(open_with_program(attr, program, cpu=cpu))
            except OSError as error:
                if listed or error.errno != errno.ENOENT:
                    raise

    def close(self) -> None:
        self._ticks.close()
        self._counters.close()


def _below_the_limit(attrs: Iterable[Attr]) -> Iterator[Attr]:
    """The kernel refuses a counter's `freq=` once its own limit has fallen below that."""
    for attr in map(Attr.from_buffer_copy, attrs):
        if attr.flags & Flag.FREQ:
            attr.sample_period = min(attr.sample_period, max_sample_rate())
        yield attr
