"""What the node's processes do apart from running: start, exec, map code, and exit."""

import os
import select
import struct
import time
from collections.abc import Container
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Self

from ..model.snapshot import Region
from .cpus import Incarnations, PerCpu, incarnations
from .event import Attr, EventType, Flag, PerfEvent, SampleType, Software
from .rings import QueueRing

_RING_BYTES = 256 << 10
_LOST, _COMM, _EXIT, _FORK, _MMAP2 = 2, 3, 4, 7, 10
_MISC_EXEC = 1 << 13
_PID = struct.Struct("8xI")
_TASK = struct.Struct("8xIIII")
_MAPPING = struct.Struct("8xI4xQQQIIQ16x")


@dataclass(frozen=True, slots=True)
class Started:
    time: int
    pid: int
    tid: int
    parent_pid: int
    parent_tid: int


@dataclass(frozen=True, slots=True)
class Named:
    time: int
    pid: int
    tid: int
    name: bytes
    by_exec: bool


@dataclass(frozen=True, slots=True)
class Exited:
    time: int
    pid: int
    tid: int


@dataclass(frozen=True, slots=True)
class Lost:
    time: int
    records: int


Change = Started | Named | Exited | Region | Lost


class Sideband:
    """`fd` becomes readable when there are changes."""

    def __init__(self) -> None:
        self._attr = Attr(
            type=EventType.SOFTWARE,
            config=Software.DUMMY,
            sample_type=SampleType.TIME,
            flags=Flag.MMAP | Flag.MMAP2 | Flag.COMM | Flag.COMM_EXEC | Flag.TASK
            | Flag.SAMPLE_ID_ALL | Flag.USE_CLOCKID | Flag.WATERMARK,
            clockid=time.CLOCK_MONOTONIC,
            wakeup_events=1,
        )  # fmt: skip
        self._rings: dict[int, QueueRing] = {}
        self._left: list[bytes] = []  # in the rings of CPUs that went offline
        self._lost: list[Change] = []
        self._per_cpu = PerCpu(self._open_on)
        with ExitStack() as stack:
            self._poller = stack.enter_context(select.epoll())
            stack.callback(self._per_cpu.close)
            self._per_cpu.follow(incarnations())
            self._resources = stack.pop_all()
        self.was_busy = False  # whether the last read found anything
        self.fd = self._poller.fileno()

    @property
    def ring_bytes(self) -> int:
        return len(self._rings) * _RING_BYTES

    def _open_on(self, cpu: int, stack: ExitStack) -> None:
        event = stack.enter_context(PerfEvent(self._attr, cpu=cpu))
        self._rings[cpu] = stack.enter_context(QueueRing.of(event.fd, _RING_BYTES))
        stack.callback(lambda: self._left.extend(self._rings.pop(cpu).drain()))
        self._poller.register(event.fd, select.EPOLLIN)

    def follow(self, cpus: Incarnations) -> bool:
        """Returns whether to read at once. What a CPU did before it was noticed counts as lost."""
        if opened := self._per_cpu.follow(cpus):
            self._lost.append(Lost(time.monotonic_ns(), len(opened)))
        return bool(self._lost or self._left)

    def read(self, watched: Container[int]) -> list[Change]:
        """In order of time. Of other processes than `watched`, only starts and names are told.

        Processes outside our PID namespace have pid 0.
        """
        records = self._left + [each for ring in self._rings.values() for each in ring.drain()]
        lost, self._lost, self._left = self._lost, [], []
        self.was_busy = bool(records)
        records = [
            record
            for record in records
            if record[0] not in (_MMAP2, _EXIT) or _PID.unpack_from(record)[0] in watched
        ]
        changes = (change for record in records if (change := _parse(record)))
        return sorted((*changes, *lost), key=lambda change: change.time)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._resources.close()


def _parse(record: bytes) -> Change | None:
    kind, misc = struct.unpack_from("IH", record)
    when = int.from_bytes(record[-8:], "little")
    if kind == _MMAP2:
        pid, start, length, offset, major, minor, inode = _MAPPING.unpack_from(record)
        path = os.fsdecode(record[_MAPPING.size :].partition(b"\0")[0]).removesuffix(" (deleted)")
        device = os.makedev(major, minor)
        return Region(pid, start, start + length, offset if inode else 0, path, when, device, inode)
    if kind == _COMM:
        pid, tid = struct.unpack_from("II", record, 8)
        return Named(when, pid, tid, record[16:].partition(b"\0")[0], bool(misc & _MISC_EXEC))
    if kind in (_FORK, _EXIT):
        pid, parent_pid, tid, parent_tid = _TASK.unpack_from(record)
        if kind == _EXIT:
            return Exited(when, pid, tid)
        return Started(when, pid, tid, parent_pid, parent_tid)
    return Lost(when, struct.unpack_from("Q", record, 16)[0]) if kind == _LOST else None
