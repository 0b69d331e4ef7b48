"""The node's PMUs, as sysfs describes them."""

import errno
import os
from dataclasses import dataclass
from pathlib import Path

from ..perf.event import Attr, EventType, Flag, PerfEvent, Software, online_cpus, parse_cpu_list
from ..perf.rates import max_sample_rate

CORE_PMUS = ("cpu", "cpu_core", "cpu_atom", "cpu_lowpower")
_CONFIGS = ("config", "config1", "config2")


@dataclass(frozen=True, slots=True)
class Support:
    supported: bool
    reason: str


@dataclass(frozen=True, slots=True)
class Pmu:
    path: Path

    @property
    def name(self) -> str:
        return self.path.name

    @property
    def type(self) -> int:
        return self.number("type")

    @property
    def cpus(self) -> tuple[int, ...]:
        return tuple(parse_cpu_list(self.read("cpus") or self.read("cpumask")) or online_cpus())

    def read(self, name: str) -> str:
        """The file's text; empty when there is none."""
        try:
            return (self.path / name).read_text(errors="replace").strip()
        except OSError:
            return ""

    def number(self, name: str, base: int = 10) -> int:
        try:
            return int(self.read(name), base)
        except ValueError:
            return 0

    def names(self, folder: str) -> list[str]:
        # Beside an event lie files such as NAME.scale and NAME.unit.
        return sorted(path.name for path in (self.path / folder).glob("*") if not path.suffix)

    def set_term(self, attr: Attr, term: str, value: int) -> None:
        """Raises KeyError for an unknown term, and ValueError for a value that does not fit."""
        layout = f"{term}:0-63" if term in _CONFIGS else self.read(f"format/{term}")
        field, _, ranges = layout.partition(":")
        if field not in _CONFIGS:
            raise KeyError(term)
        bits = parse_cpu_list(ranges)  # the same syntax
        if value >> len(bits):
            raise ValueError(f"{term} is at most {(1 << len(bits)) - 1}")
        config = getattr(attr, field)
        for place, bit in enumerate(bits):
            config = config & ~(1 << bit) | (value >> place & 1) << bit
        setattr(attr, field, config)


class NodePmus:
    """This machine or, given `sysfs`, a copy of another's /sys, on which no event is opened."""

    def __init__(self, sysfs: Path | None = None) -> None:
        self.live = sysfs is None
        devices = (sysfs or Path("/sys")) / "bus/event_source/devices"
        self.pmus = {path.name: Pmu(path) for path in sorted(devices.glob("*"))}
        self.cores = [self.pmus[name] for name in CORE_PMUS if name in self.pmus]

    def open_error(self, attr: Attr) -> int:
        """The errno with which the kernel refuses `attr`, or 0."""
        if not self.live:
            return 0
        trial = Attr.from_buffer_copy(attr)
        trial.flags |= Flag.DISABLED
        code = _open_error(trial)
        if code in (errno.EACCES, errno.EPERM):
            # What the CPU can do is worth knowing without the privileges to use all of it.
            trial.flags |= Flag.EXCLUDE_KERNEL | Flag.EXCLUDE_HV
            code = _open_error(trial)
        return code

    def forbids_events(self) -> bool:
        clock = Attr(type=EventType.SOFTWARE, config=Software.CPU_CLOCK)
        return self.open_error(clock) in (errno.EACCES, errno.EPERM)

    def max_sample_rate(self) -> int:
        return max_sample_rate()


def refusal(code: int) -> str:
    if code in (errno.EACCES, errno.EPERM):
        return "opening it needs more privileges"
    return f"the kernel refuses it ({os.strerror(code)})"


def _open_error(attr: Attr) -> int:
    try:
        PerfEvent(attr, pid=0).close()
    except OSError as error:
        return error.errno or errno.EINVAL
    return 0
