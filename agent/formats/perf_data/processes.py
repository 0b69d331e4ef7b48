"""Mappings and thread names, followed through fork and exec."""

import mmap
import os
from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace

from ...model.snapshot import Region, Thread
from ...perf.format import (
    FILE_BUILD_ID,
    FILE_INODE,
    FORK,
    IDS,
    KERNEL_IMAGE,
    MMAP,
    MMAP2,
    Misc,
    RecordType,
    text,
)
from .container import too_large

MAX_REGIONS = 2_000_000
# A process's newest mapping and those before it. A fork shares the chain instead of copying it.
_Chain = tuple[Region, "_Chain"] | None


@dataclass(frozen=True, slots=True)
class _Rename:
    time: int
    thread: Thread
    by_exec: bool


@dataclass(frozen=True, slots=True)
class _Fork:
    time: int
    pid: int
    parent_pid: int
    tid: int
    parent_tid: int
    copies_mappings: bool


class RecordedProcesses:
    RECORDS = frozenset((RecordType.MMAP, RecordType.MMAP2, RecordType.COMM, RecordType.FORK))

    def __init__(self) -> None:
        self._changes: list[Region | _Rename | _Fork] = []

    def add(self, kind: int, misc: int, body: bytes, time: int) -> None:
        if len(self._changes) == MAX_REGIONS:
            raise too_large(f"{MAX_REGIONS:,} mappings and threads")
        if kind == RecordType.COMM:
            pid, tid = IDS.unpack_from(body)
            thread = Thread(pid, tid, text(body, IDS.size))
            self._changes.append(_Rename(time, thread, bool(misc & Misc.COMM_EXEC)))
        elif kind == RecordType.FORK:
            pid, parent_pid, tid, parent_tid, _ = FORK.unpack_from(body)
            # perf makes up a fork for each process that was already running, and marks it.
            copies = pid != parent_pid and not misc & Misc.FORK_EXEC
            self._changes.append(_Fork(time, pid, parent_pid, tid, parent_tid, copies))
        elif region := _region(kind, misc, body, time):
            self._changes.append(region)

    def threads(self) -> dict[int, Thread]:
        """By tid, each under its last name."""
        threads: dict[int, Thread] = {}
        for change in self._in_order():
            if isinstance(change, _Rename):
                threads[change.thread.tid] = change.thread
            elif isinstance(change, _Fork):
                parent = threads.get(change.parent_tid)
                threads[change.tid] = Thread(change.pid, change.tid, parent.name if parent else "")
        return threads

    def regions(self, pids: Collection[int], build_ids: Mapping[str, str]) -> tuple[Region, ...]:
        """Those of `pids`, and the kernel's under pid -1."""
        regions: list[Region] = []
        current: dict[int, _Chain] = {}
        for change in self._in_order():
            if isinstance(change, Region):
                region = replace(change, build_id=change.build_id or build_ids.get(change.path, ""))
                current[region.pid] = region, current.get(region.pid)
                if region.pid in pids or region.pid < 0:
                    regions.append(region)
            elif isinstance(change, _Rename) and change.by_exec:
                current[change.thread.pid] = None
            elif isinstance(change, _Fork) and change.copies_mappings:
                current[change.pid] = current.get(change.parent_pid)
                inherited = _oldest_first(current[change.pid] if change.pid in pids else None)
                regions += (replace(each, pid=change.pid, time=change.time) for each in inherited)
                if len(regions) > MAX_REGIONS:
                    raise too_large(f"{MAX_REGIONS:,} mappings and threads")
        return tuple(regions)

    def _in_order(self) -> list[Region | _Rename | _Fork]:
        # Each CPU has a buffer of its own, so the file is not in order of time.
        self._changes.sort(key=lambda change: change.time)
        return self._changes


def _oldest_first(chain: _Chain) -> list[Region]:
    regions = []
    while chain:
        region, chain = chain
        regions.append(region)
    return regions[::-1]


def _region(kind: int, misc: int, body: bytes, time: int) -> Region | None:
    pid, _, start, length, offset = MMAP.unpack_from(body)
    path = text(body, MMAP.size if kind == RecordType.MMAP else MMAP2.size)
    region = Region(pid, start, min(start + length, 2**64 - 1), offset, path, time)
    if misc & Misc.MMAP_DATA or region.end == start:
        return None
    if pid < 0 and not path.startswith(KERNEL_IMAGE):
        return None  # a module, whose symbols come with the kernel's
    if kind == RecordType.MMAP:
        return region
    identity, protection, _ = MMAP2.unpack_from(body)[5:]
    if protection and not protection & mmap.PROT_EXEC:
        return None
    if misc & Misc.MMAP_BUILD_ID:
        size, build_id = FILE_BUILD_ID.unpack(identity)
        return replace(region, build_id=build_id[:size].hex())
    major, minor, inode, _ = FILE_INODE.unpack(identity)
    return replace(region, device=os.makedev(major & 0xFFF, minor & 0xF_FFFF), inode=inode)
