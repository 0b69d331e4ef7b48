"""From perf.data to a snapshot."""

import os
import shutil
import stat
import struct
import sys
from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

from ....exporters.model import Attributes
from ....exporters.text import printable
from ...arch.abi import ARCH
from ...errors import InputError
from ...model.snapshot import CallgraphMode, Mode, Snapshot, Thread
from ...perf.event import EventType, Flag, SampleType
from ...perf.format import DAMAGE, KNOWN_RECORDS, MAGIC, U64, Feature, Malformed, RecordType, text
from .auxtrace import AuxTrace
from .container import Records, read_header
from .events import MAX_TIME, Event, Events
from .features import FeatureSections
from .processes import RecordedProcesses
from .samples import SampleStore, scratch_file
from .scheduling import Scheduling
from .stored import NewerVersion, decode_stored

# The first of these that has samples is the clock; every other event is a counter.
_CLOCKS = ("cycles", "cpu-cycles", "cpu-clock", "task-clock")
_UPDATE_NAME = 2
_BUFFER = 8 << 10  # small, because runs of samples are read past it
_TALLIES = {
    "unknown": "records of unknown types were skipped",
    "damaged": "damaged records or sections were skipped",
    "lost": "records were lost while recording",
    "throttled": "times, the kernel paused sampling",
    "overflowed": "times, the Intel PT buffer overflowed while recording",
}


@dataclass(frozen=True, slots=True)
class Recording:
    snapshot: Snapshot  # its samples can be read only while the recording is open
    warnings: tuple[str, ...]
    unknown_records: int
    resource: Attributes  # of the machine that recorded it


def is_perf_data(start: bytes) -> bool:
    """Told from the first eight bytes."""
    return start.startswith((MAGIC, MAGIC[::-1]))


@contextmanager
def read_perf_data(source: Path | str | BinaryIO) -> Iterator[Recording]:
    """Takes a file, a directory, "-" for standard input, or a stream. Raises InputError."""
    with ExitStack() as resources:
        try:
            main, *parts = _open(source, resources)
        except OSError as error:
            raise InputError(
                f"cannot read {error.filename or 'the recording'}: {error.strerror or error}",
                "Check the path and its permissions; perf writes files for their owner alone.",
            ) from None
        yield _Reader(resources).read(main, parts)


def _open(source: Path | str | BinaryIO, resources: ExitStack) -> list[BinaryIO]:
    if not isinstance(source, Path | str):
        stream = source
    elif str(source) == "-":
        stream = sys.stdin.buffer
    elif Path(source).is_dir():  # from `perf record --threads` or `--kcore`
        paths = [Path(source, "data"), *sorted(Path(source).glob("data.[0-9]*"))]
        return [resources.enter_context(path.open("rb", _BUFFER)) for path in paths]
    else:
        path = Path(source)
        stream = resources.enter_context(path.open("rb", _BUFFER))
        if stat.S_ISREG(os.fstat(stream.fileno()).st_mode):
            return [stream]
    copy = scratch_file(resources)
    copy.write(start := stream.read(len(MAGIC)))
    if is_perf_data(start):
        shutil.copyfileobj(stream, copy)
    copy.flush()
    return [copy]


class _Reader:
    def __init__(self, resources: ExitStack) -> None:
        self._events = Events()
        self._store = SampleStore(self._events, resources)
        self._features = FeatureSections()
        self._processes = RecordedProcesses()
        self._scheduling = Scheduling()
        self._aux = AuxTrace()
        self._gaps: list[tuple[int, int]] = []
        self._last_time = 0
        self._tally: Counter[str] = Counter()
        self._warnings: list[str] = []

    def read(self, main: BinaryIO, parts: list[BinaryIO]) -> Recording:
        header = read_header(main)
        for attr, ids in header.attrs:
            self._events.add(attr, ids)
        for feature, data in header.features.items():
            try:
                self._features.add(feature, data)
            except DAMAGE:
                self._tally["damaged"] += 1
        problems = [self._scan(main, header.data_start, header.data_end), header.problem]
        problems += [self._scan(part, 0, os.fstat(part.fileno()).st_size) for part in parts]
        if problem := next(filter(None, problems), ""):
            self._warnings.append(f"{problem}: decoding what it holds")
        snapshot = self._stored(header.features.get(Feature.TAILSNAP))
        snapshot = snapshot or self._snapshot(os.fstat(main.fileno()).st_mtime_ns)
        self._tally["damaged"] += self._store.damaged
        self._tally["overflowed"] = len(self._aux.losses)
        self._warnings += (f"{n:,} {_TALLIES[what]}" for what, n in self._tally.items() if n)
        resource = {"host.name": printable(self._features.host)} if self._features.host else {}
        return Recording(snapshot, tuple(self._warnings), self._tally["unknown"], resource)

    def _scan(self, file: BinaryIO, start: int, end: int) -> str:
        records = Records(file, start, end, self._store.scan)
        for kind, misc, body in records:
            try:
                if kind == RecordType.SAMPLE:
                    self._store.add_expanded(misc, body)
                elif kind not in KNOWN_RECORDS:
                    self._tally["unknown"] += 1
                elif kind < RecordType.HEADER_ATTR:
                    self._add_kernel_record(kind, misc, body)
                else:
                    self._add_perf_record(kind, misc, body)
            except DAMAGE:
                self._tally["damaged"] += 1
        return records.problem

    def _add_kernel_record(self, kind: int, misc: int, body: bytes) -> None:
        time, pid, tid, cpu = self._events.trailer(body)
        self._last_time = max(self._last_time, time)
        if kind in RecordedProcesses.RECORDS:
            self._processes.add(kind, misc, body, time)
        elif kind in Scheduling.RECORDS:
            self._scheduling.add(kind, misc, body, time, pid, tid, cpu)
        elif kind == RecordType.AUX:
            self._aux.add_aux(body, tid, cpu)
        elif kind == RecordType.THROTTLE:
            self._tally["throttled"] += 1
        elif kind == RecordType.LOST:
            self._tally["lost"] += U64.unpack_from(body, 8)[0]
            if (since := self._store.latest.get((pid, tid), time)) < time:
                self._gaps.append((since, time))
        elif kind == RecordType.LOST_SAMPLES and time:  # without one it is perf's sum of the above
            self._tally["lost"] += U64.unpack_from(body)[0]

    def _add_perf_record(self, kind: int, misc: int, body: bytes) -> None:
        match kind:
            case RecordType.AUXTRACE_INFO:
                self._aux.add_info(body)
            case RecordType.AUXTRACE:
                self._aux.add_chunk(body)
            case RecordType.HEADER_ATTR:
                (size,) = struct.unpack_from("<4xI", body)
                self._events.add(body[:size], body[size:])
            case RecordType.HEADER_FEATURE:
                self._features.add(U64.unpack_from(body)[0], body[8:])
            case RecordType.HEADER_BUILD_ID:
                self._features.add_build_id(misc, body)
            case RecordType.EVENT_UPDATE:
                update, identifier = struct.unpack_from("<2Q", body)
                if update == _UPDATE_NAME and identifier in self._events.by_id:
                    self._features.event_names[self._events.by_id[identifier]] = text(body, 16)

    def _stored(self, section: bytes | None) -> Snapshot | None:
        if section is None:
            return None
        try:
            return decode_stored(section).restore(self._events.all, self._store, self._aux.chunks)
        except NewerVersion:
            problem = "a newer Tailsnap wrote this snapshot"
        except Malformed:
            problem = "the description of this snapshot's call is damaged"
        self._warnings.append(f"{problem}: decoding it as a plain recording")
        return None

    def _snapshot(self, modified: int) -> Snapshot:
        callgraph = self._interpret_events()
        pt = self._aux.recording(
            self._events.all, self._features.cpu_model, self._scheduling.switches()
        )
        if self._aux.kind and not pt:
            self._warnings.append("its hardware trace is empty or is not Intel PT: skipping it")
        known = self._processes.threads()
        ids = set(self._store.latest) | self._scheduling.traced()
        if pt:
            tids = {chunk.tid for chunk in self._aux.chunks if chunk.tid > 0}
            ids |= {(known[tid].pid if tid in known else tid, tid) for tid in tids}
        waits = tuple(self._scheduling.waits({pid for pid, _ in ids}, self._events, self._store))
        ids |= {(wait.pid, wait.tid) for wait in waits}
        ids |= {(each.pid, each.tid) for each in (pt.switches if pt else ()) if each.tid > 0}
        epoch_offset = self._features.epoch_offset
        if epoch_offset is None:  # only `perf record -k` notes the time of day
            epoch_offset = modified - max(self._last_time, max(self._store.times, default=0))
        return Snapshot(
            Mode.INTEL_PT if pt else Mode.SAMPLING,
            callgraph,
            regions=self._processes.regions({pid for pid, _ in ids}, self._features.build_ids),
            threads=tuple(
                Thread(pid, tid, known[tid].name if tid in known else "")
                for pid, tid in sorted(ids)
            ),
            samples=self._store.in_order(range(len(self._store.times))),
            waits=tuple(sorted(waits, key=lambda wait: wait.start)),
            pt=pt,
            gaps=tuple(sorted(self._gaps)),
            epoch_offset=epoch_offset,
            lbr_depth=self._features.lbr_depth if callgraph.uses_lbr else 0,
        )

    def _interpret_events(self) -> CallgraphMode:
        for index, event in enumerate(self._events.all):
            event.label = self._features.event_names.get(index, "")
        if self._features.arch not in ("", ARCH):
            self._events.drop_registers()
        events = [self._events.all[index] for index in sorted(set(self._store.event_indexes()))]
        names = {event.name for event in events}
        clock = next((name for name in _CLOCKS if name in names), None)
        for event in events:
            event.counter = None if event.name == clock else event.name
            event.period = _period(event)
        if any(not event.attr.sample_type & SampleType.TIME for event in events):
            self._warnings.append("some samples have no time: record with `perf record -T`")
        if any(event.has_reads for event in events):
            self._warnings.append("the counts that were read with each sample (:S) are ignored")
        if any(event.has_memory and not event.keeps_registers for event in events):
            self._warnings.append(f"DWARF stacks from {self._features.arch} cannot be unwound")
        if any(event.has_lbr for event in events):
            return CallgraphMode.LBR
        return CallgraphMode.DWARF if any(e.has_memory for e in events) else CallgraphMode.FP


def _period(event: Event) -> int | None:
    """What to give as its samples' period; None when each sample's own is right."""
    attr = event.attr
    rate = attr.sample_period if attr.sample_period < MAX_TIME else 0
    by_frequency = bool(attr.flags & Flag.FREQ)
    if event.counter is None and by_frequency:
        return 10**9 // rate if rate else 0
    if event.counter is None and attr.type != EventType.SOFTWARE:
        return 0  # so many cycles, at an unknown speed
    if attr.sample_type & SampleType.PERIOD:
        return None
    return 1 if by_frequency else rate
