"""What the sample of fast calls costs the agent and its decoder."""

import os
import time
from collections.abc import Iterator
from pathlib import Path

from support.live import Attached, started

from .peers import cpu_seconds, family, workload
from .tables import NORMAL, Row, alone, spread

_RATE = 10_000
_BURSTS = 100  # a second
_OPTIONS = ("--trigger", "timed", "--slower-than", "20ms", "--exit-probe", "sites")


def normal_calls(_: Path) -> Iterator[Row]:
    """Two agents side by side get one slow call a second. Only one gets fast calls between them."""
    with started(workload()) as busy, started(workload()) as quiet:
        for program in busy, quiet:
            program.ask()
            os.sched_setscheduler(program.pid, os.SCHED_FIFO, os.sched_param(1))
        with Attached(busy.pid, *_OPTIONS) as learning, Attached(quiet.pid, *_OPTIONS) as plain:

            def difference() -> float:
                pids = learning.process.pid, plain.process.pid
                more, less = (sum(map(cpu_seconds, family(pid))) for pid in pids)
                return more - less

            def added(seconds: int) -> float:
                before, start = difference(), time.monotonic()
                for burst in range(seconds * _BURSTS):
                    busy.ask(f"fast {_RATE // _BURSTS} 5")
                    if burst % _BURSTS == 0:
                        busy.ask("timed 1 25000")
                        quiet.ask("timed 1 25000")
                    time.sleep(max(0, start + (burst + 1) / _BURSTS - time.monotonic()))
                return 100 * (difference() - before) / seconds

            added(14)  # the first samples come faster
            shares = [added(11) for _ in range(3)]
    measure = f"Share of one core, at {_RATE:,} calls a second"
    yield alone(NORMAL, measure, spread(shares, "%"), "≤ 0.5%")
