"""A timer for the whole node, which runs a BPF program without waking Tailsnap."""

import asyncio
import logging
import mmap
from contextlib import ExitStack

from .cpus import PerCpu, incarnation, isolated_cpus
from .event import Attr, EventType, Flag, PerfEvent, Software, online_cpus
from .rates import max_sample_rate
from .rings import QueueRing

log = logging.getLogger(__name__)

_CHECK_SECONDS = 1
_THROTTLE = 5


class NodeTimer:
    """It runs on the first CPU that is online and not isolated.

    The kernel throttles an event that fires too often between two scheduler ticks, and resumes it
    at the next. An idle CPU has no such ticks, so there any timer is throttled in the end, and
    stays so. The kernel does write a record of that, on which this restarts the timer.
    """

    def __init__(self, period: int, program: int) -> None:
        self.period = period
        self._program = program
        self._loop = asyncio.get_running_loop()
        self._isolated = isolated_cpus()
        self._event = PerCpu(self._open_on)
        self._move()
        self._checking = self._loop.call_later(_CHECK_SECONDS, self._check)

    def _move(self) -> None:
        cpu = min(online_cpus(), key=lambda cpu: cpu in self._isolated)
        self._event.follow({cpu: incarnation(cpu)})

    def _check(self) -> None:
        self._checking = self._loop.call_later(_CHECK_SECONDS, self._check)
        try:
            self._move()
        except OSError as error:
            log.warning("the timer that finds sleeping calls is stopped: %s", error.strerror)

    def _open_on(self, cpu: int, stack: ExitStack) -> None:
        attr = Attr(
            type=EventType.SOFTWARE,
            config=Software.CPU_CLOCK,
            sample_period=max(self.period, 10**9 // max_sample_rate()),
            flags=Flag.DISABLED | Flag.WATERMARK,
            wakeup_events=1,
        )
        event = stack.enter_context(PerfEvent(attr, cpu=cpu))
        ring = stack.enter_context(QueueRing.of(event.fd, mmap.PAGESIZE))
        self._loop.add_reader(event.fd, _resume, event, ring)
        stack.callback(self._loop.remove_reader, event.fd)
        event.set_program(self._program)
        event.enable()

    def close(self) -> None:
        self._checking.cancel()
        self._event.close()


def _resume(event: PerfEvent, ring: QueueRing) -> None:
    if (records := ring.drain()) and records[-1][0] == _THROTTLE:
        event.disable()
        event.enable()  # `event_sched_in` lifts the throttling
