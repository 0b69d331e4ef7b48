"""Each CPU's recording rings: small at rest, and joined by a large one while they fill fast."""

import asyncio
import logging
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Self

from ...bpf.rings import RecordRings, RingKind
from ..errors import TailsnapError
from ..perf.cpus import Incarnations, PerCpu
from ..perf.event import Attr, EventType, Flag, PerfEvent, SampleType, Software
from ..perf.rings import OverwritingRing

log = logging.getLogger(__name__)

_KB, _MB = 1 << 10, 1 << 20
_FEW_CPUS = 16
_WAKE_BYTES = 64 * _KB  # of a small ring
_BUSY = 128 * _KB  # a second. Below this, a small ring lasts for seconds.
_QUIET_SECONDS = 30  # after which a large ring is given up
_READABLE_SECONDS = 15  # after its last record. Every followed call is looked at within this.


@dataclass(frozen=True, slots=True)
class Sizes:
    small: int
    large: int
    budget: int  # for the large rings of all CPUs


def ring_sizes(cpus: int) -> dict[RingKind, Sizes]:
    """A large ring of recent records holds 200 ms of 8 KB stacks, by when a call is followed."""
    scale = 2 if cpus <= _FEW_CPUS else 1
    return {
        RingKind.RECENT: Sizes(scale * 512 * _KB, scale * 2 * _MB, 512 * _MB),
        RingKind.FOLLOWED: Sizes(scale * 512 * _KB, scale * 2 * _MB, 128 * _MB),
        RingKind.HOLDERS: Sizes(scale * 256 * _KB, scale * _MB, 64 * _MB),
    }


class Ring:
    """The kernel makes `fd` readable each time that another `wake_bytes` have been written."""

    def __init__(self, cpu: int, size: int, wake_bytes: int) -> None:
        attr = Attr(
            type=EventType.SOFTWARE,
            config=Software.BPF_OUTPUT,
            sample_period=1,
            sample_type=SampleType.RAW,
            flags=Flag.WRITE_BACKWARD | Flag.WATERMARK,
            wakeup_events=wake_bytes,
        )
        with ExitStack() as stack:
            self.fd = stack.enter_context(PerfEvent(attr, cpu=cpu)).fd
            self.records = stack.enter_context(OverwritingRing.of(self.fd, size))
            stack.callback(asyncio.get_running_loop().remove_reader, self.fd)
            self.close = stack.pop_all().close
        self.busy_at = self._measured_at = time.monotonic()
        self._measured = 0

    def measure(self) -> tuple[int, bool]:
        """The bytes written since the last call, and whether they came fast."""
        now, written = time.monotonic(), self.records.written()
        added = written - self._measured
        if is_busy := added > _BUSY * (now - self._measured_at):
            self.busy_at = now
        self._measured_at, self._measured = now, written
        return added, is_busy


class RingsOfKind:
    """One of the programs' outputs, on every CPU."""

    def __init__(self, kind: RingKind, sizes: Sizes, outputs: RecordRings) -> None:
        self.sizes = sizes
        # While this is set, old records are worth keeping however slowly they came.
        self.is_needed = False
        # Told of a ring and of how many bytes are new in it, well before they are overwritten.
        self.on_filling: Callable[[OverwritingRing, int], None] | None = None
        self._kind = kind
        self._outputs = outputs
        self._loop = asyncio.get_running_loop()
        self._small: dict[int, Ring] = {}
        self._large: dict[int, Ring] = {}
        # Closed to writing, but perhaps not yet read. By CPU and size.
        self._retired: dict[tuple[int, int], tuple[Ring, float]] = {}
        self._refused: set[int] = set()
        self._per_cpu = PerCpu(self._open_on)

    def _open_on(self, cpu: int, stack: ExitStack) -> None:
        self._small[cpu] = ring = Ring(cpu, self.sizes.small, _WAKE_BYTES)
        stack.callback(self._retire, self._small, cpu)
        stack.callback(self._retire, self._large, cpu)
        self._write_to(cpu, ring)

    def _write_to(self, cpu: int, ring: Ring) -> None:
        if cpu not in self._large or self.on_filling:
            self._loop.add_reader(ring.fd, self._filling, cpu, ring)
        self._outputs.connect(self._kind, cpu, ring.fd)

    def _retire(self, rings: dict[int, Ring], cpu: int) -> None:
        if ring := rings.pop(cpu, None):
            self._loop.remove_reader(ring.fd)
            if earlier := self._retired.get((cpu, ring.records.size)):
                earlier[0].close()
            self._retired[cpu, ring.records.size] = ring, time.monotonic()

    def _filling(self, cpu: int, ring: Ring) -> None:
        added, is_busy = ring.measure()
        if (is_busy or self.is_needed) and cpu not in self._large and cpu not in self._refused:
            self._grow(cpu)
        if self.on_filling:
            self.on_filling(ring.records, added)
        elif cpu in self._refused:
            self._loop.remove_reader(ring.fd)

    def _grow(self, cpu: int) -> None:
        size = self.sizes.large
        taken = len(self._large) + sum(each == size for _, each in self._retired)
        try:
            if (taken + 1) * size <= self.sizes.budget:
                self._large[cpu] = Ring(cpu, size, size // 4)
                self._write_to(cpu, self._large[cpu])
                return
        except (OSError, TailsnapError) as error:
            log.debug("no large ring for CPU %d: %s", cpu, error)
        self._refused.add(cpu)  # until the next review

    def review(self, cpus: Incarnations) -> None:
        """About once a second."""
        self._per_cpu.follow(cpus)
        while self._refused:
            if small := self._small.get(cpu := self._refused.pop()):
                self._write_to(cpu, small)
        now = time.monotonic()
        for cpu, ring in list(self._large.items()):
            if not self.on_filling:
                ring.measure()
            if now - ring.busy_at > _QUIET_SECONDS and not self.is_needed:
                self._retire(self._large, cpu)
                self._write_to(cpu, self._small[cpu])
        for key, (ring, since) in list(self._retired.items()):
            if now - since > _READABLE_SECONDS and not self.is_needed:
                del self._retired[key]
                ring.close()

    def __iter__(self) -> Iterator[tuple[int, OverwritingRing]]:
        """Each that may hold records, with its CPU."""
        for rings in (self._small, self._large):
            yield from ((cpu, ring.records) for cpu, ring in rings.items())
        yield from ((cpu, ring.records) for (cpu, _), (ring, _) in self._retired.items())

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._per_cpu.close()
        while self._retired:
            self._retired.popitem()[1][0].close()
