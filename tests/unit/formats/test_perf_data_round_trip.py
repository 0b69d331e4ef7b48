import re
import shutil
import subprocess
from dataclasses import replace
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from support.programs import require
from support.stored_snapshots import VERSION_1, read, with_last_section, written
from tailsnap.agent.errors import InputError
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

u64 = st.integers(0, 2**64 - 1)
ids = st.integers(1, 2**22)
cpus = st.integers(0, 511)
times = st.integers(0, 2**61)
addresses = st.integers(1, 2**47)
texts = st.binary(max_size=20).map(lambda raw: raw.decode(errors="surrogateescape"))
threads = st.builds(Thread, ids, ids, texts)


def some(values):
    return st.lists(values, max_size=4).map(tuple)


@st.composite
def stacks(draw):
    ip = draw(addresses)
    kernel = draw(some(st.integers(2**64 - 2**31, 2**64 - 2**20)))
    registers = (*draw(st.lists(u64, min_size=16, max_size=16)), ip)
    branches = draw(some(st.tuples(addresses, addresses)))
    kinds = [
        Stack(0, kernel=kernel),
        Stack(ip, kernel=kernel),
        Stack(ip, (ip, *draw(some(addresses))), kernel),
        Stack(ip, (), kernel, registers, draw(st.binary(max_size=40))),
        Stack(ip, (), kernel, registers, b"", branches, draw(st.integers(-1, 31))),
    ]
    return draw(st.sampled_from(kinds))


@st.composite
def regions(draw):
    start, build_id = draw(addresses), draw(st.binary(max_size=32)).hex()
    place = (start, start + draw(st.integers(1, 2**32)), draw(st.integers(0, 2**40)))
    path = draw(st.sampled_from(["/", "//", ""])) + draw(texts)
    return Region(draw(ids), *place, path, draw(times), draw(ids), draw(u64), build_id)


events = st.sampled_from([None, "cpu-clock", "context-switches", "callers", "cpu/event=0x3c/"])
samples = st.builds(Sample, times, ids, ids, stacks(), times, events, cpus)
values = texts | st.booleans() | st.integers(-(2**63), 2**63) | st.floats(allow_nan=False)
maybe_stacks = st.none() | stacks()
buffers = st.builds(PtBuffer, st.binary(max_size=40), tid=ids) | st.builds(
    PtBuffer, st.binary(max_size=40), cpu=cpus
)
snapshots = st.builds(
    Snapshot,
    st.sampled_from(Mode),
    st.sampled_from(CallgraphMode),
    some(regions()),
    some(threads),
    some(samples).map(lambda drawn: tuple(sorted(drawn, key=lambda sample: sample.time))),
    some(st.builds(Wait, ids, ids, times, times, times, maybe_stacks, *[texts] * 3, times, times)),
    st.none()
    | st.builds(
        PtRecording,
        *(some(buffers), st.integers(6, 99), u64, st.tuples(*[st.integers(0, 15)] * 3)),
        *(st.integers(0, 32), st.integers(0, 2**32 - 1), u64, u64),
        kernel=st.booleans(),
        switches=some(st.builds(Switch, times, cpus, ids, ids)),
    ),
    st.none()
    | st.builds(
        Call,
        *(texts, texts, threads, times, times, st.sampled_from(Outcome), st.none() | times),
        callers=maybe_stacks,
        function_address=u64,
        counts=st.dictionaries(texts, times, max_size=2),
        attributes=st.dictionaries(texts, values, max_size=3),
    ),
    some(st.tuples(times, times)),
    st.integers(-(2**62), 2**62),
    st.sampled_from([0, 16, 32]),
)


@settings(derandomize=True, deadline=None, max_examples=100)
@given(snapshots)
def test_any_snapshot_reads_back_the_same(snapshot):
    recording = read(written(snapshot))
    assert recording.snapshot == snapshot
    assert recording.warnings == ()


def test_a_snapshot_stored_in_version_1_still_opens():
    recording = read(Path(__file__).with_name("data") / "snapshot-v1.perf.data")
    assert (recording.snapshot, recording.warnings) == (VERSION_1, ())


@pytest.mark.parametrize(
    ("old", "new", "warning"),
    [
        (b'"version":1', b'"version":9', "a newer Tailsnap"),
        (b'"outcome":"unwound"', b'"outcome":"unwoun?"', "damaged"),
        (b'"samples":4', b'"samples":9', "damaged"),
        (b'"samples":4', b'"samples":-99999999999999', "damaged"),
        (b'"woken":1600', b'"woken":-1600', "damaged"),
        (b'"end":2000', b'"end":9223372036854775808', "damaged"),
    ],
)
def test_a_snapshot_whose_own_section_is_unreadable_is_a_plain_recording(old, new, warning):
    data = written(VERSION_1)
    start = data.rindex(b'{"version"')
    recording = read(with_last_section(data, start, data[start:].replace(old, new)))
    assert recording.snapshot.call is None
    assert recording.snapshot.samples[0].stack == VERSION_1.samples[0].stack
    assert warning in recording.warnings[0]


def test_a_file_cut_at_any_byte_gives_what_it_holds_with_a_warning_or_a_clear_error():
    data, counts = written(VERSION_1), []
    for length in range(0, len(data), 11):
        try:
            recording = read(data[:length])
        except InputError:
            assert not counts, "only a cut inside the header is fatal"
            continue
        assert "cut short" in recording.warnings[0]
        counts.append(len(recording.snapshot.samples))
    assert counts == sorted(counts)
    assert set(counts) == set(range(7))  # four samples, a wait and the callers


def test_a_stack_too_deep_for_a_record_keeps_its_innermost_part():
    stack = replace(VERSION_1.samples[0].stack, memory=bytes(range(256)) * 400)
    snapshot = Snapshot(Mode.SAMPLING, CallgraphMode.DWARF, samples=(Sample(1, 1, 1, stack, 0),))
    memory = read(written(snapshot)).snapshot.samples[0].stack.memory
    assert stack.memory.startswith(memory)
    assert len(memory) > 63 << 10


def test_stock_perf_shows_the_callchains_branches_counters_and_waits(tmp_path):
    require(shutil.which("perf"), "perf")
    branches = ((0x7100, 0x7000), (0x7200, 0x70F0))
    snapshot = Snapshot(
        Mode.SAMPLING,
        CallgraphMode.LBR,
        threads=(Thread(5, 6, "server"),),
        samples=(
            Sample(1000, 5, 6, Stack(0x7010, (0x7010, 0x7105), (0xFFFFFFFF81000010,)), 100),
            Sample(2000, 5, 6, Stack(0x7020, branches=branches, branch_index=1), 100),
            Sample(3000, 5, 6, Stack(0x7030), 50, "branch-misses"),
        ),
        waits=(Wait(5, 6, 4000, 4500, 5000, Stack(0x7040, (0x7040, 0x7205))),),
        lbr_depth=32,
    )
    path = tmp_path / "perf.data"
    path.write_bytes(written(snapshot))
    fields = ["-F", "comm,tid,time,period,event,ip", "--ns", "--show-switch-events"]
    shown = subprocess.check_output(["perf", "script", "-i", path, *fields], text=True)
    assert [each.split() for each in re.split(r"server +6 +0\.0+", shown)[1:]] == [
        ["1000:", "100", "cpu-clock:", "ffffffff81000010", "7010", "7105"],
        ["2000:", "100", "cpu-clock:", "7000", "7100", "7200"],  # the innermost by its entry
        ["3000:", "50", "branch-misses:", "7030"],
        ["4000:", "PERF_RECORD_SWITCH", "OUT"],
        ["4000:", "1", "context-switches:", "7040", "7205"],
        ["5000:", "PERF_RECORD_SWITCH", "IN"],
    ]
