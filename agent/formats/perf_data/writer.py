"""From a snapshot to a perf.data that stock perf reads, and that reads back the same."""

import struct
from collections.abc import Iterator
from itertools import accumulate
from typing import BinaryIO

from ...arch.abi import ARCH, KERNEL_TEXT
from ...model.snapshot import PtRecording, Region, Sample, Snapshot, Thread
from ...perf.event import Attr, EventType, Flag, Software
from ...perf.format import (
    AUXTRACE,
    FILE_HEADER,
    KERNEL_IMAGE,
    MAGIC,
    SECTION,
    U64,
    Feature,
    Misc,
    RecordType,
)
from .auxtrace import info_body
from .records import (
    COMMON_FIELDS,
    Shape,
    c_string,
    comm_record,
    mapping_records,
    padded,
    record,
    sample_record,
    side_band,
)
from .stored import Stored

# The events under which perf shows the stacks that are not samples.
_WAIT, _CALLERS = "context-switches", "callers"


def write_perf_data(snapshot: Snapshot, file: BinaryIO) -> None:
    """The file will hold stack bytes, so the caller opens it with mode 0600."""
    samples = list(snapshot.samples)
    own_samples = len(samples)

    def number(sample: Sample) -> int:
        samples.append(sample)
        return len(samples) - 1

    wait_stacks = tuple(
        number(Sample(wait.start, wait.pid, wait.tid, wait.stack, 1, _WAIT)) if wait.stack else None
        for wait in snapshot.waits
    )
    callers = None
    if (call := snapshot.call) and call.callers:
        thread = call.thread
        callers = number(Sample(call.end, thread.pid, thread.tid, call.callers, 0, _CALLERS))

    shapes = {shape: 2 + n for n, shape in enumerate(dict.fromkeys(map(Shape.of, samples)))}
    events = [_first_event(snapshot.pt), *((shape.name, shape.attr()) for shape in shapes)]
    data = list(_side_band(snapshot))
    in_kernel = any(each.stack.kernel for each in samples) or (snapshot.pt and snapshot.pt.kernel)
    if in_kernel and not any(region.pid < 0 for region in snapshot.regions):
        data += mapping_records([Region(-1, KERNEL_TEXT, 2**64 - 1, 0, KERNEL_IMAGE)])
    data += (sample_record(sample, shapes[Shape.of(sample)]) for sample in samples)

    counters = (events[0][0], *(shape.counter for shape in shapes))
    sizes = tuple(len(buffer.data) for buffer in snapshot.pt.buffers) if snapshot.pt else ()
    sections = tuple(each.stack.section for each in samples) if snapshot.interpreter else ()
    stored = Stored(snapshot, counters, own_samples, wait_stacks, callers, sizes, sections)
    cpus = 1 + max((sample.cpu for sample in samples), default=0)
    features = {
        Feature.ARCH: _string(ARCH),
        Feature.EVENT_DESC: _event_descriptions(events),
        Feature.TAILSNAP: stored.encode(),
    }
    if snapshot.lbr_depth:
        depth = _string("branches") + _string(str(snapshot.lbr_depth))
        features[Feature.CPU_PMU_CAPS] = struct.pack("<I", 1) + depth
    if pt := snapshot.pt:
        data = [record(RecordType.AUXTRACE_INFO, info_body(pt)), *data, *_trace(pt)]
        features[Feature.CPUID] = _string("GenuineIntel,{},{},{}".format(*pt.cpu_model))
        features[Feature.AUXTRACE] = U64.pack(0)  # with no index, perf looks for the records
        cpus = max([cpus, *(1 + buffer.cpu for buffer in pt.buffers)])
    features[Feature.NRCPUS] = struct.pack("<2I", cpus, cpus)
    _write(file, [attr for _, attr in events], data, dict(sorted(features.items())))


def _first_event(pt: PtRecording | None) -> tuple[str, Attr]:
    """The one that owns every record but the samples."""
    flags = Flag.SAMPLE_ID_ALL | Flag.MMAP | Flag.MMAP2 | Flag.COMM | Flag.CONTEXT_SWITCH
    attr = Attr(sample_period=1, sample_type=COMMON_FIELDS, flags=flags)
    if pt is None:
        attr.type, attr.config = EventType.SOFTWARE, Software.DUMMY
        return "dummy", attr
    attr.type, attr.config = pt.pmu_type, pt.config
    attr.flags |= 0 if pt.kernel else Flag.EXCLUDE_KERNEL
    return "intel_pt//" if pt.kernel else "intel_pt//u", attr


def _side_band(snapshot: Snapshot) -> Iterator[bytes]:
    threads: list[Thread] = [*([snapshot.call.thread] if snapshot.call else []), *snapshot.threads]
    yield from map(comm_record, dict.fromkeys(threads))
    yield from mapping_records(snapshot.regions)
    if snapshot.pt and snapshot.pt.switches:
        for each in snapshot.pt.switches:
            misc = Misc.SWITCH_OUT if each.tid < 0 else 0
            yield side_band(RecordType.SWITCH, b"", misc, each.time, each.pid, each.tid, each.cpu)
        return
    for wait in snapshot.waits:
        out = Misc.SWITCH_OUT | (Misc.SWITCH_OUT_PREEMPT if wait.woken == wait.start else 0)
        yield side_band(RecordType.SWITCH, b"", out, wait.start, wait.pid, wait.tid)
        yield side_band(RecordType.SWITCH, b"", 0, wait.end, wait.pid, wait.tid)


def _trace(pt: PtRecording) -> Iterator[bytes]:
    for queue, buffer in enumerate(pt.buffers):
        data = padded(buffer.data)
        body = AUXTRACE.pack(len(data), 0, pt.reference, queue, buffer.tid, buffer.cpu)
        yield record(RecordType.AUXTRACE, body)
        yield data


def _string(text: str) -> bytes:
    encoded = c_string(text)
    return struct.pack("<I", len(encoded)) + encoded


def _event_descriptions(events: list[tuple[str, Attr]]) -> bytes:
    entries = (
        bytes(attr) + struct.pack("<I", 1) + _string(name) + U64.pack(identifier)
        for identifier, (name, attr) in enumerate(events, 1)
    )
    return struct.pack("<2I", len(events), events[0][1].size) + b"".join(entries)


def _write(
    file: BinaryIO, attrs: list[Attr], data: list[bytes], features: dict[Feature, bytes]
) -> None:
    ids = b"".join(U64.pack(1 + index) for index in range(len(attrs)))
    table = b"".join(
        bytes(attr) + SECTION.pack(FILE_HEADER.size + 8 * index, 8)
        for index, attr in enumerate(attrs)
    )
    data = data or [record(RecordType.FINISHED_ROUND, b"")]  # a size of 0 means "not finished"
    table_at = FILE_HEADER.size + len(ids)
    data_at, data_size = table_at + len(table), sum(map(len, data))
    sections = (table_at, len(table), data_at, data_size, 0, 0)
    bitmap = sum(1 << feature for feature in features).to_bytes(32, "little")
    file.write(
        FILE_HEADER.pack(MAGIC, FILE_HEADER.size, len(table) // len(attrs), *sections, bitmap)
    )
    file.writelines((ids, table, *data))
    sizes = [len(section) for section in features.values()]
    offsets = accumulate(sizes, initial=data_at + data_size + SECTION.size * len(sizes))
    file.writelines(map(SECTION.pack, offsets, sizes))
    file.writelines(features.values())
