"""A snapshot's parts, encoded as the records that the kernel would have written."""

import mmap
import os
import struct
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, groupby

from ...arch.abi import REGISTER_MASK, to_perf_order
from ...hardware.lbr import CALL_STACKS
from ...model.snapshot import Region, Sample, Stack, Thread
from ...perf.event import Attr, EventType, Flag, SampleType
from ...perf.event_names import GENERIC
from ...perf.format import (
    CONTEXT_KERNEL,
    CONTEXT_USER,
    EXCLUDE_CALLCHAIN_USER,
    FILE_BUILD_ID,
    FILE_INODE,
    IDS,
    MAX_RECORD_SIZE,
    MMAP2,
    RECORD_HEADER,
    U64,
    Misc,
    RecordType,
)

# What every event of ours records. The id of the file's first event is 1.
COMMON_FIELDS = (
    SampleType.IDENTIFIER | SampleType.IP | SampleType.TID | SampleType.TIME | SampleType.CPU
)
_SAMPLE_HEAD = struct.Struct("<2Q2iQi4xQ")
_TRAILER = struct.Struct("<2iQi4xQ")
_REGISTERS_64_BIT = 2
_MAX_TEXT = 4095
_MAX_DATA_MAPPING = 1 << 30


@dataclass(frozen=True, slots=True)
class Shape:
    """An event of the file. perf chooses how to unwind by event, not by sample."""

    counter: str | None
    frame_pointers: bool
    branches: bool

    @classmethod
    def of(cls, sample: Sample) -> "Shape":
        stack = sample.stack
        return cls(
            sample.event, bool(stack.callchain), bool(stack.branches) or stack.branch_index >= 0
        )

    @property
    def name(self) -> str:
        return self.counter or "cpu-clock"

    def attr(self) -> Attr:
        kind, config = GENERIC.get(self.name.lower(), (EventType.RAW, 0))
        stacks = SampleType.CALLCHAIN | SampleType.REGS_USER | SampleType.STACK_USER
        branches = SampleType.BRANCH_STACK if self.branches else 0
        return Attr(
            type=kind,
            config=config,
            sample_period=1,
            sample_type=COMMON_FIELDS | SampleType.PERIOD | stacks | branches,
            flags=Flag.SAMPLE_ID_ALL | (0 if self.frame_pointers else EXCLUDE_CALLCHAIN_USER),
            branch_sample_type=CALL_STACKS if self.branches else 0,
            sample_regs_user=REGISTER_MASK,
            sample_stack_user=MAX_RECORD_SIZE,
        )


def record(kind: int, body: bytes, misc: int = 0) -> bytes:
    return RECORD_HEADER.pack(kind, misc, RECORD_HEADER.size + len(body)) + body


def side_band(
    kind: int, body: bytes, misc: int, time: int, pid: int, tid: int, cpu: int = 0
) -> bytes:
    return record(kind, body + _TRAILER.pack(pid, tid, time, cpu, 1), misc)


def padded(data: bytes) -> bytes:
    return data + bytes(-len(data) % 8)


def c_string(text: str) -> bytes:
    return padded(text.encode(errors="surrogateescape")[:_MAX_TEXT] + b"\0")


def sample_record(sample: Sample, identifier: int) -> bytes:
    """Memory past what a record can hold, just under 64 KB, is left out."""
    stack = sample.stack
    ip, misc = (stack.kernel[0], Misc.KERNEL) if stack.kernel else (stack.ip, Misc.USER)
    where = (sample.pid, sample.tid, sample.time, sample.cpu)
    body = _SAMPLE_HEAD.pack(identifier, ip, *where, sample.period) + _words(_callchain(stack))
    if Shape.of(sample).branches:
        entries = chain.from_iterable((*branch, 0) for branch in stack.branches)
        body += _words((len(stack.branches), stack.branch_index % 2**64, *entries))
    body += _words(
        (_REGISTERS_64_BIT, *to_perf_order(stack.registers)) if stack.registers else (0,)
    )
    if memory := stack.memory[: MAX_RECORD_SIZE - RECORD_HEADER.size - len(body) - 16]:
        body += U64.pack(len(padded(memory))) + padded(memory)
    return record(RecordType.SAMPLE, body + U64.pack(len(memory)), misc)


def _callchain(stack: Stack) -> tuple[int, ...]:
    addresses = (CONTEXT_KERNEL, *stack.kernel) if stack.kernel else ()
    # perf adds the frames that it unwinds after those of the callchain.
    unwound = stack.memory and stack.registers and stack.registers[-1] == stack.ip
    if stack.callchain or (stack.ip and not unwound):
        addresses += (CONTEXT_USER, *(stack.callchain or (stack.ip,)))
    return len(addresses), *addresses


def _words(values: Sequence[int]) -> bytes:
    return struct.pack(f"<{len(values)}Q", *values)


def comm_record(thread: Thread) -> bytes:
    body = IDS.pack(thread.pid, thread.tid) + c_string(thread.name)
    return side_band(RecordType.COMM, body, 0, 0, thread.pid, thread.tid)


def mapping_records(regions: Sequence[Region]) -> Iterator[bytes]:
    by_address = sorted(regions, key=lambda region: (region.pid, region.start))
    for _, group in groupby(by_address, key=lambda region: region.pid):
        yield from _data_mappings(list(group))
    for region in regions:
        yield _mapping(region, region.start, region.end, executable=True)


def _data_mappings(regions: list[Region]) -> Iterator[bytes]:
    """perf reads unwind tables through a file's other mappings, which a snapshot lacks.

    So the free addresses on both sides of the code are declared as the rest of its file.
    """
    floor = 0
    for region, following in zip(regions, [*regions[1:], None], strict=True):
        ceiling = following.start - following.offset if following else 2**64 - 1
        if region.path.startswith("/") and not region.path.startswith("//"):
            before = max(floor, region.start - region.offset), region.start
            after = max(floor, region.end), min(ceiling, region.end + _MAX_DATA_MAPPING)
            for start, end in (before, after):
                if start < end:
                    yield _mapping(region, start, end, executable=False)
        floor = max(floor, region.end)


def _mapping(region: Region, start: int, end: int, *, executable: bool) -> bytes:
    misc = (Misc.KERNEL if region.pid < 0 else Misc.USER) | (0 if executable else Misc.MMAP_DATA)
    # Given the vDSO's build ID, perf would look for it only in its own cache.
    if 0 < len(region.build_id) <= 40 and region.path.startswith("/"):
        build_id = bytes.fromhex(region.build_id)
        identity, misc = FILE_BUILD_ID.pack(len(build_id), build_id), misc | Misc.MMAP_BUILD_ID
    else:
        identity = FILE_INODE.pack(
            os.major(region.device), os.minor(region.device), region.inode, 0
        )
    protection = mmap.PROT_READ | (mmap.PROT_EXEC if executable else 0)
    place = (start, end - start, (region.offset + start - region.start) % 2**64)
    body = MMAP2.pack(region.pid, region.pid, *place, identity, protection, mmap.MAP_PRIVATE)
    pid = region.pid
    return side_band(RecordType.MMAP2, body + c_string(region.path), misc, region.time, pid, pid)
