"""Recording whole processes, for snapshots of what led up to a hit or to the end."""

import asyncio
import time
from dataclasses import dataclass, field

from ...bpf.programs import Programs
from ...bpf.records import StrandId
from ...bpf.rings import RingKind
from ...exporters.text import printable
from ..model.snapshot import Thread
from ..sandbox.memory_limit import snapshot_memory
from ..targets import procfs
from .record_set import RecordSet
from .recorder import ALL_CPUS, Recorder

FULL_EXECUTION_BYTES = 512 << 20
_HISTORY_BYTES = 32 << 20
_COPY_RATE = 80 << 20  # a ring is read as often as this many bytes a second would fill it
_MAX_NAMES = 65536


@dataclass(slots=True)
class _Recorded:
    since: int
    whole: RecordSet | None
    names: dict[int, str] = field(default_factory=dict)


class FlightRecorder:
    def __init__(self, programs: Programs, recorder: Recorder, full_execution: bool) -> None:
        self._programs = programs
        self._recorder = recorder
        self._rings = recorder.rings[RingKind.RECENT]
        self._full_execution = full_execution
        self._memory = snapshot_memory()
        self._processes: dict[int, _Recorded] = {}
        self._copied_to = 0
        self._timer: asyncio.TimerHandle | None = None

    def record(self, pid: int, wanted: bool) -> None:
        if not wanted:
            if self._processes.pop(pid, None):
                self._programs.strands.record_always(pid, False)
            if self._timer and not self._processes:
                self._timer.cancel()
                self._timer = None
        elif pid not in self._processes:
            whole = RecordSet(FULL_EXECUTION_BYTES) if self._full_execution else None
            self._processes[pid] = _Recorded(time.monotonic_ns(), whole)
            self._programs.strands.record_always(pid, True)
            for tid in procfs.thread_ids(pid):
                self.name(pid, tid, procfs.read(pid, f"task/{tid}/comm").removesuffix("\n"))
            if whole and not self._timer:
                self._keep_copying()
        self._rings.is_needed = bool(self._processes)

    def name(self, pid: int, tid: int, name: str | bytes) -> None:
        if (recorded := self._processes.get(pid)) and len(recorded.names) < _MAX_NAMES:
            recorded.names[tid] = printable(name)

    def inherit_name(self, pid: int, tid: int, parent_tid: int) -> None:
        if recorded := self._processes.get(pid):
            self.name(pid, tid, recorded.names.get(parent_tid, ""))

    def threads(self, pid: int) -> tuple[Thread, ...]:
        return tuple(Thread(pid, tid, name) for tid, name in self._processes[pid].names.items())

    def _keep_copying(self) -> None:
        self._copy()
        loop = asyncio.get_running_loop()
        self._timer = loop.call_later(self._rings.sizes.large / _COPY_RATE, self._keep_copying)

    def _copy(self) -> None:
        since, self._copied_to = self._copied_to, time.monotonic_ns() - 10_000_000
        for pid, recorded in self._processes.items():
            if recorded.whole:
                share = self._memory // len(self._processes)
                recorded.whole.limit = min(FULL_EXECUTION_BYTES, share)
                recorded.whole.add(self._collect(pid, None, ALL_CPUS, since))

    def _collect(self, pid: int, strand: StrandId | None, cpus: int, since: int) -> list[bytes]:
        return self._recorder.collect(
            cpus, since, lambda record: record.pid == pid and strand in (None, record.strand)
        )

    def records(self, pid: int, strand: StrandId | None, end: int) -> RecordSet:
        """Of one strand, or of all of them with the waits that they are in now."""
        recorded = self._processes.get(pid) or _Recorded(end, None)
        if recorded.whole:
            self._copy()
            records = recorded.whole.only(strand, end, recorded.since)
        else:
            records = RecordSet(_HISTORY_BYTES)
            records.add(self._collect(pid, strand, ALL_CPUS, recorded.since))
            records = records.only(strand, end)
            records.drop_before_gaps()
        if not strand:
            for each in self._programs.strands.of_process(pid):
                if recorded.since <= each.wait.start < end and not each.key.coroutine:
                    records.add([self._programs.strands.current_wait(each, end)])
        return records
