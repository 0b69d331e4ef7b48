"""The node's CPUs: which are online, which are isolated, and what is held open on each."""

import errno
import logging
import os
from collections.abc import Callable, Mapping
from contextlib import ExitStack, suppress
from pathlib import Path

from .event import online_cpus, parse_cpu_list

log = logging.getLogger(__name__)

_CPUS = "/sys/devices/system/cpu"

# By online CPU, a number that changes each time that it comes back.
Incarnations = Mapping[int, int]


def present_cpus() -> int:
    """How many could be online without new hardware."""
    return len(parse_cpu_list(Path(_CPUS, "present").read_text()))


def isolated_cpus() -> frozenset[int]:
    """Those named by `isolcpus` or `nohz_full` on the kernel's command line."""
    cpus = []
    for name in ("isolated", "nohz_full"):
        with suppress(FileNotFoundError, ValueError):  # not built in, or "(null)"
            cpus += parse_cpu_list(Path(_CPUS, name).read_text())
    return frozenset(cpus)


def incarnation(cpu: int) -> int:
    """Going offline ends a CPU's events for good, and even a moment of it must be noticed.

    Reading an event would tell, but interrupts its CPU. This directory is made anew each time.
    """
    try:
        return os.stat(f"{_CPUS}/cpu{cpu}/topology").st_ino
    except FileNotFoundError:
        return 0


def incarnations() -> Incarnations:
    return {cpu: incarnation(cpu) for cpu in online_cpus()}


class PerCpu:
    """What `open_on(cpu, stack)` opens, for as long as each CPU is wanted and stays online."""

    def __init__(self, open_on: Callable[[int, ExitStack], None]) -> None:
        self._open_on = open_on
        self._open: dict[int, tuple[int, ExitStack]] = {}

    def follow(self, wanted: Incarnations) -> list[int]:
        """Returns the CPUs that it opened. After an OSError, the next call tries again."""
        for cpu in [cpu for cpu, (which, _) in self._open.items() if wanted.get(cpu) != which]:
            self._open.pop(cpu)[1].close()
        opened = []
        for cpu in sorted(wanted.keys() - self._open.keys()):
            try:
                with ExitStack() as stack:
                    self._open_on(cpu, stack)
                    self._open[cpu] = wanted[cpu], stack.pop_all()
                opened.append(cpu)
            except OSError as error:
                if error.errno != errno.ENODEV:
                    raise
                log.debug("CPU %d is on its way on- or offline", cpu)
        return opened

    def close(self) -> None:
        self.follow({})
