"""Snapshots that use every field, and their passage through perf.data."""

import io
import struct
from dataclasses import replace

from tailsnap.agent.formats.perf_data.reader import read_perf_data
from tailsnap.agent.formats.perf_data.writer import write_perf_data
from tailsnap.agent.model.snapshot import (
    Call,
    CallgraphMode,
    Mode,
    Outcome,
    PtBuffer,
    PtRecording,
    Region,
    Sample,
    Snapshot,
    Stack,
    Switch,
    Thread,
    Wait,
)

_THREAD = Thread(40, 41, "worker \udcff")
_REGISTERS = (*range(1, 17), 0x401010)
_UNWINDABLE = Stack(0x401010, registers=_REGISTERS, memory=b"thirteen byte")

# What tests/unit/data/snapshot-v1.perf.data holds. Neither may ever change.
VERSION_1 = Snapshot(
    Mode.INTEL_PT,
    CallgraphMode.LBR_NO_STITCH,
    regions=(
        Region(40, 0x401000, 0x402000, 0x1000, "/bin/server", 0, 0x801, 77, "0123456789abcdef"),
        Region(40, 0x7000_0000, 0x7000_2000, 0, "[vdso]", time=900),
    ),
    threads=(_THREAD,),
    samples=(
        Sample(1100, 40, 41, _UNWINDABLE, 100_000, cpu=1),
        Sample(1200, 40, 41, Stack(0x401020, (0x401020, 0x401100), (2**64 - 2**31,)), 0),
        Sample(1300, 40, 41, Stack(0x401030, branches=((0x401200, 0x401000),), branch_index=5), 7),
        Sample(1400, 40, 41, Stack(0x401040), 97, "page-faults"),
    ),
    waits=(
        Wait(40, 41, 1500, 1600, 1650, _UNWINDABLE, "futex", "main[40]", "other[9]", 11, 13),
        Wait(40, 41, 1700, 1700, 1750),
    ),
    pt=PtRecording(
        (PtBuffer(b"\x02\x82" * 8 + b"\x02\x23\0", cpu=1),),
        *(8, 0x300E601, (6, 94, 3), 31, 2**30, 2**64 - 5, 123_456, (216, 2), 27, True),
        switches=(Switch(950, 1, 40, 41), Switch(1500, 1, -1, -1)),
    ),
    call=Call(
        *("slow", "handle(int)", _THREAD, 1000, 2000, Outcome.UNWOUND, 500, 0x401100, 0x7FF0),
        blocked=111,
        runnable=113,
        callers=_UNWINDABLE,
        counts={"page-faults": 97},
        attributes={"query": "x", "rows": 3, "ratio": 0.5, "cached": True},
        end_estimated=True,
    ),
    gaps=((1800, 1900),),
    epoch_offset=1_700_000_000 * 10**9,
    lbr_depth=32,
)


def written(snapshot):
    file = io.BytesIO()
    write_perf_data(snapshot, file)
    return file.getvalue()


def with_last_section(data, start, section):
    """`data` with `section` in place of the one that begins at `start` and ends the file."""
    old, new = (struct.pack("<2Q", start, size) for size in (len(data) - start, len(section)))
    return bytes(data[:start]).replace(old, new) + section


def read(source):
    """The recording at a path or in bytes, with its samples in memory."""
    with read_perf_data(io.BytesIO(source) if isinstance(source, bytes) else source) as recording:
        snapshot = replace(recording.snapshot, samples=tuple(recording.snapshot.samples))
        return replace(recording, snapshot=snapshot)
