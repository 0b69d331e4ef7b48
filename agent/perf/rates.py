"""How often a perf event may fire."""

import functools
import time
from pathlib import Path

from ._tsc import read_clocks

_BASELINE_SECONDS = 0.002


def max_sample_rate() -> int:
    """The kernel lowers this by itself, for good, when anybody's sampling NMIs are slow."""
    try:
        return int(Path("/proc/sys/kernel/perf_event_max_sample_rate").read_text())
    except OSError:
        return 100_000  # the kernel's default


def within(frequency: int, limit: int) -> int:
    """Past the limit an event is throttled, and its samples come in bursts.

    The limit falls in many small steps, and each new frequency costs a program. Hence halving.
    """
    while frequency > max(limit, 1):
        frequency //= 2
    return frequency


@functools.cache
def cycles_a_second() -> int:
    """The processor's nominal speed, at which its time-stamp counter runs."""
    cycles, start = read_clocks()
    time.sleep(_BASELINE_SECONDS)
    later_cycles, end = read_clocks()
    return (later_cycles - cycles) * 10**9 // (end - start)
