import io
import os
import re
import shutil
import struct
import subprocess
import tracemalloc
from collections import Counter

import pytest
import zstandard

from support.programs import recording, require
from support.stored_snapshots import read, written
from tailsnap.agent.errors import InputError
from tailsnap.agent.formats.perf_data.reader import read_perf_data
from tailsnap.agent.model.snapshot import PtBuffer, Stack

# Pipe-mode files, built by hand from linux/perf_event.h and perf.data-file-format.txt.
IP, TID, TIME, CALLCHAIN, CPU, PERIOD = 1, 2, 4, 32, 128, 256
BRANCHES, REGISTERS, MEMORY = 1 << 11, 1 << 12, 1 << 13
USER, OUT, PREEMPTED, EXEC = 2, 1 << 13, 1 << 14, 1 << 13
PSB = b"\x02\x82" * 8


def words(*values):
    return struct.pack(f"<{len(values)}Q", *values)


def record(kind, body=b"", misc=0):
    return struct.pack("<IHH", kind, misc, 8 + len(body)) + body


def piped(*records, fields=0, kind=1, config=0, branch_type=0, registers=0):
    sample_type = IP | TID | TIME | CPU | fields
    attr = struct.pack("<2I", kind, 88) + words(config, 1000, sample_type, 0, 1 << 18, 0, 0, 0)
    return (
        b"PERFILE2"
        + words(16)
        + record(64, attr + words(branch_type, registers))
        + b"".join(records)
    )


def trailer(time, pid, cpu=0):
    return struct.pack("<2iQi4x", pid, pid, time, cpu)


def sample(time, pid=7, rest=b""):
    return record(9, words(0x1000) + trailer(time, pid) + rest, USER)


def mapping(time, pid, start, path):
    body = struct.pack("<2i3Q", pid, pid, start, 0x1000, 0) + path.ljust(16, b"\0")
    return record(1, body + trailer(time, pid), USER)


def comm(time, pid, name, misc=0):
    return record(3, struct.pack("<2i8s", pid, pid, name) + trailer(time, pid), misc)


def fork(time, pid, parent):
    return record(7, struct.pack("<4iQ", pid, parent, pid, parent, time) + trailer(time, parent))


def pt_file(*records):
    return piped(
        record(70, words(1, 8, 31, 1 << 30, 0, 1, 1 << 10, 1 << 11, 0, 0, 0)), *records, kind=8
    )


def pt_chunk(offset, data):
    data += bytes(-len(data) % 8)
    return record(71, struct.pack("<3QI2i4x", len(data), offset, 1, 0, 7, -1)) + data


def perf_script(path, *options):
    require(shutil.which("perf"), "perf")
    command = ["perf", "script", "-f", "-i", path, "--ns", *options]
    return subprocess.run(command, capture_output=True, text=True, check=True).stdout


@pytest.mark.parametrize(
    "name", ["branch-4.14", "hybrid_topology", "intel_pt-4.14", "singleprocess-3.4"]
)
def test_a_real_recording_has_the_samples_and_totals_that_perf_reports(name):
    path = recording(f"perf-data/perf.data.{name}")
    shown = perf_script(path, "--no-itrace", "-F", "tid,time,period,event,ip")
    theirs, totals = [], Counter()
    for tid, time, period, event, ip in map(str.split, shown.splitlines()):
        event = None if "cycles" in event else event.rstrip(":")
        theirs.append((int(re.sub(r"\D", "", time)), int(tid), event, int(ip, 16)))
        totals[event] += int(period) if event else 0
    ours = read(path)
    samples = ours.snapshot.samples
    assert [(s.time, s.tid, s.event, (*s.stack.kernel, s.stack.ip)[0]) for s in samples] == theirs
    for event in totals.keys() - {None}:
        assert sum(s.period for s in samples if s.event == event) == totals[event]
    assert not any(s.stack.branches for s in samples), "`perf record -b` holds no call stacks"
    assert (ours.warnings, ours.resource) == ((), {"host.name": "localhost"})


def test_a_real_pt_recording_has_the_settings_that_perf_dumps():
    pt = read(recording("perf-data/perf.data.intel_pt-4.14")).snapshot.pt
    assert [(b.cpu, b.tid, len(b.data)) for b in pt.buffers] == [(0, -1, 0x2FD0), (3, -1, 0x21A00)]
    assert (pt.pmu_type, pt.config, pt.cpu_model, pt.kernel) == (6, 0x300E601, (6, 78, 3), True)
    assert (pt.time_shift, pt.time_mult, pt.time_zero) == (31, 1789569706, 18446744041015200657)
    assert (pt.tsc_ctc_ratio, pt.max_nonturbo_ratio, pt.reference) == ((100, 2), 12, 0xBC4CD584C2)
    assert (641256445024, 3, 3174) in {(each.time, each.cpu, each.tid) for each in pt.switches}


def test_perf_finds_the_same_pt_packets_in_a_real_recording_and_in_our_copy(tmp_path):
    def packets(path):
        dump = perf_script(path, "-D")
        return re.findall(r"^\. +[0-9a-f]{8}: .* ((?:TIP|TNT|TSC|MTC|FUP|PSB).*)", dump, re.M)

    original, copy = recording("perf-data/perf.data.intel_pt-4.14"), tmp_path / "perf.data"
    copy.write_bytes(written(read(original).snapshot))
    assert len(packets(copy)) > 10_000
    assert packets(copy) == packets(original)


def test_samples_come_in_order_of_time_and_can_be_indexed():
    with read_perf_data(io.BytesIO(piped(*map(sample, (30, 10, 40, 20))))) as opened:
        samples = opened.snapshot.samples
        assert [each.time for each in samples] == [10, 20, 30, 40]
        assert (len(samples), samples[-1].time, samples[1:3][1].time) == (4, 40, 30)
        assert (samples[0].period, samples[0].event) == (1000, None)
    with pytest.raises(ValueError, match="closed"):
        samples[0]


def test_stacks_are_not_held_in_memory(tmp_path):
    stack = words(8192) + bytes(8192) + words(8192)
    path = tmp_path / "perf.data"
    path.write_bytes(piped(*(sample(time, rest=stack) for time in range(2000)), fields=MEMORY))
    tracemalloc.start()
    with read_perf_data(path) as opened:
        total = sum(len(each.stack.memory) for each in opened.snapshot.samples)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert total == 2000 * 8192
    assert peak < total / 20


def test_registers_are_put_in_dwarf_order():
    # Each holds its number in enum perf_event_x86_regs.
    values = words(2, *range(12), *range(16, 24))
    data = piped(sample(1, rest=values), fields=REGISTERS, registers=0xFF0FFF)
    registers = read(data).snapshot.samples[0].stack.registers
    assert registers == (0, 3, 2, 1, 4, 5, 6, 7, *range(16, 24), 8)


def test_an_lbr_call_stack_replaces_the_frame_pointers_callchain():
    chain = words(4, 2**64 - 128, 2**64 - 2**30, 2**64 - 512, 0x1234)
    branches = words(2, 9, 0xA, 0xB, 0, 0xC, 0xD, 0)
    data = piped(sample(1, rest=chain + branches), fields=CALLCHAIN | BRANCHES, branch_type=0x2C801)
    snapshot = read(data).snapshot
    expected = Stack(
        0x1234, (), (2**64 - 2**30,), branches=((0xA, 0xB), (0xC, 0xD)), branch_index=9
    )
    assert (snapshot.callgraph, snapshot.samples[0].stack) == ("lbr", expected)


def test_a_child_inherits_mappings_at_fork_but_not_those_from_before_an_exec():
    records = [
        *(fork(50, 8, 7), comm(20, 7, b"new", EXEC), mapping(30, 7, 0x2000, b"/new")),
        *(mapping(10, 7, 0x1000, b"/old"), mapping(60, 7, 0x3000, b"/later"), sample(70, 8)),
    ]
    snapshot = read(piped(*records)).snapshot
    assert [(r.pid, r.path, r.time) for r in snapshot.regions] == [(8, "/new", 50)]
    assert [(t.tid, t.name) for t in snapshot.threads] == [(8, "new")]


def test_the_kernels_own_mapping_is_kept_so_that_another_boots_symbols_are_not_used():
    kernel = mapping(0, -1, 0xFFFFFFFF81000000, b"[kernel.kallsyms]_text\0\0")
    module = mapping(0, -1, 0xFFFFFFFFC0000000, b"/lib/ext4.ko")
    (region,) = read(piped(kernel, module, sample(1))).snapshot.regions
    assert (region.pid, region.path) == (-1, "[kernel.kallsyms]_text")


def test_context_switches_become_blocked_and_runnable_waits():
    steps = [(10, OUT), (30, 0), (40, OUT | PREEMPTED), (45, 0), (50, OUT)]
    switches = [record(14, trailer(time, 7), misc) for time, misc in steps]
    waits = read(piped(sample(9), *switches, config=3)).snapshot.waits
    assert [(wait.start, wait.woken, wait.end) for wait in waits] == [(10, 30, 30), (40, 40, 45)]
    assert [wait.stack for wait in waits] == [Stack(0x1000), None]


def test_lost_records_are_a_gap_and_a_warning():
    lost = read(piped(sample(10), record(2, words(0, 1234) + trailer(90, 7)), sample(91)))
    assert lost.snapshot.gaps == ((10, 90),)
    assert lost.warnings == ("1,234 records were lost while recording",)


def test_unknown_and_damaged_records_are_counted_and_skipped():
    good, overrun = sample(1, rest=words(0)), sample(2, rest=words(2**61))
    result = read(piped(record(55, bytes(8)), good, overrun, record(999), fields=CALLCHAIN))
    assert (len(result.snapshot.samples), result.unknown_records) == (1, 2)
    assert [warning.split()[:2] for warning in result.warnings] == [
        ["2", "records"],
        ["1", "damaged"],
    ]


def test_a_record_of_no_length_ends_the_file_with_a_warning():
    result = read(piped(sample(1), bytes(8), sample(2)))
    assert len(result.snapshot.samples) == 1
    assert "damaged at byte" in result.warnings[0]


def test_pt_chunks_that_continue_each_other_are_joined_without_their_padding():
    chunks = pt_chunk(0, b"abc"), pt_chunk(3, b"defghijk"), pt_chunk(4096, b"elsewher")
    assert read(pt_file(*chunks)).snapshot.pt.buffers == (
        PtBuffer(b"abcdefghijk", tid=7),
        PtBuffer(b"elsewher", tid=7),
    )


def test_pt_is_split_where_its_buffer_overflowed():
    truncated = record(11, words(0, 8, 1) + trailer(5, 7))
    result = read(pt_file(truncated, pt_chunk(0, b"a" * 8), pt_chunk(8, b"b" * 8)))
    assert [buffer.data for buffer in result.snapshot.pt.buffers] == [b"a" * 8, b"b" * 8]
    assert "overflowed" in result.warnings[0]


def test_overlapping_pt_snapshots_are_joined_once():
    stream = b"".join(PSB + bytes([n]) * 48 for n in range(1, 9))
    chunks = pt_chunk(0, stream[:320]), pt_chunk(0, stream[152:])
    assert read(pt_file(*chunks)).snapshot.pt.buffers == (PtBuffer(stream, tid=7),)


@pytest.mark.parametrize("aligned", [False, True])
def test_compressed_records_may_be_split_at_any_byte(aligned):
    stream = zstandard.ZstdCompressor().compressobj()
    plain, records = b"".join(map(sample, range(1, 101))), []
    for start in range(0, len(plain), 333):
        piece = stream.compress(plain[start : start + 333])
        piece += stream.flush(zstandard.COMPRESSOBJ_FLUSH_BLOCK)
        padded = words(len(piece)) + piece + bytes(-len(piece) % 8)
        records.append(record(83, padded) if aligned else record(81, piece))
    assert [each.time for each in read(piped(*records)).snapshot.samples] == list(range(1, 101))
    assert "cut short" in read(piped(*records[:-1])).warnings[0]


@pytest.mark.parametrize("inner", [record(68), record(68, bytes(65000))])
def test_a_compression_bomb_is_refused(inner):
    bomb = zstandard.compress(inner * ((50 << 20) // len(inner)), 19)
    with pytest.raises(InputError, match="past the limit"):
        read(piped(record(81, bomb[:60_000])))


def test_a_named_pipe_is_read_like_a_file():
    reading, writing = os.pipe()
    os.write(writing, piped(sample(1)))
    os.close(writing)
    with open(reading):
        assert len(read(f"/dev/fd/{reading}").snapshot.samples) == 1


@pytest.mark.parametrize(
    ("source", "message"),
    [
        (b"", "not a perf.data file"),
        (b"\x7fELF" * 100, "not a perf.data file"),
        (b"2ELIFREP" + bytes(200), "big-endian"),
        (b"PERFILE2" + words(104), "ends inside its header"),
        (b"PERFILE2" + words(104, 0, 2**63, 2**63) + bytes(100), "list of events is damaged"),
        ("/nonexistent/perf.data", "No such file"),
        ("/dev/zero", "not a perf.data file"),
    ],
)
def test_what_is_not_a_recording_is_a_clear_error(source, message):
    with pytest.raises(InputError, match=message):
        read(source)
