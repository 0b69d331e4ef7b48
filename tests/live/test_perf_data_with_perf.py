"""The reader and the writer against files that stock perf records here."""

import os
import re
import shutil
import struct
import subprocess
import sys
import time

import pytest

from support.programs import require
from support.stored_snapshots import read, written
from tailsnap.agent.hardware.self_test import WORKLOAD

KERNEL = 1 << 63


@pytest.fixture
def record(tmp_path):
    require(shutil.which("perf") and os.geteuid() == 0, "perf, and root")

    def record(*options, piped=False):
        path = tmp_path / "perf.data"
        command = [
            "perf",
            "record",
            "-qN",
            "--no-bpf-event",
            "-e",
            "cpu-clock/freq=1000/",
            *options,
        ]
        # Through a shell, for a fork and an exec.
        command += ["-o", "-" if piped else path, "sh", "-c", f"'{WORKLOAD}'; true"]
        output = subprocess.check_output(command)
        if piped:
            path.write_bytes(output)
        return path

    return record


def perf_stacks(path, fields):
    """For each sample, its (tid, time) and the words of each frame."""
    command = ["perf", "script", "-i", path, "--ns", "--no-inline", "-F", f"tid,time,{fields}"]
    samples = []
    for block in subprocess.check_output(command, text=True).strip().split("\n\n"):
        head, *frames = map(str.split, block.splitlines())
        samples.append(((int(head[0]), int(re.sub(r"\D", "", head[1]))), frames))
    return samples


@pytest.mark.parametrize(
    ("options", "piped"),
    [((), False), (("-z",), False), ((), True), (("-z",), True), (("--threads",), False)],
)
def test_every_layout_gives_the_samples_and_depths_that_perf_shows(record, options, piped):
    path = record("-g", "-e", "page-faults/period=100/", *options, piped=piped)
    recording = read(path)
    ours = [
        ((each.tid, each.time), len(each.stack.kernel) + len(each.stack.callchain))
        for each in recording.snapshot.samples
    ]
    assert len(ours) > 100
    assert ours == [(key, len(frames)) for key, frames in perf_stacks(path, "ip")]
    assert (recording.unknown_records, recording.snapshot.callgraph) == (0, "fp")
    assert {each.event for each in recording.snapshot.samples} == {None, "page-faults"}
    assert str(WORKLOAD) in {region.path for region in recording.snapshot.regions}


@pytest.mark.parametrize("callgraph", ["dwarf", "fp"])
def test_perf_shows_the_same_stacks_in_its_own_file_and_in_our_copy(record, tmp_path, callgraph):
    def to_main(path):
        stacks = {key: [f[1] for f in frames] for key, frames in perf_stacks(path, "ip,sym")}
        return {
            key: names[: names.index("main")] for key, names in stacks.items() if "main" in names
        }

    original, copy = record("--call-graph", callgraph), tmp_path / "copy.data"
    copy.write_bytes(written(read(original).snapshot))
    theirs, ours = to_main(original), to_main(copy)
    assert sum(names[-2:] == ["compute", "handle"] for names in theirs.values()) > 50
    # A vDSO frame has a name only where perf has the vDSO's build ID in its cache.
    assert {key: len(ours[key]) for key in theirs} == {
        key: len(names) for key, names in theirs.items()
    }
    assert all(ours[key][-2:] == names[-2:] for key, names in theirs.items())


def test_recorded_switches_give_the_workloads_sleeps_with_their_stacks(record):
    path = record("-g", "-e", "cs/period=1/", "--switch-events")
    snapshot = read(path).snapshot
    (tid,) = (thread.tid for thread in snapshot.threads if thread.name == WORKLOAD.name)
    sleeps = [w for w in snapshot.waits if w.tid == tid and w.woken - w.start >= 19_000_000]
    assert len(sleeps) >= 10
    assert all(wait.stack.kernel[0] >= KERNEL > wait.stack.ip > 0 for wait in sleeps)


def test_a_recording_with_a_clock_gives_the_time_of_day(record):
    before, path, after = time.time_ns(), record("-k", "mono"), time.time_ns()
    os.utime(path, (0, 0))
    snapshot = read(path).snapshot
    assert before < snapshot.samples[0].time + snapshot.epoch_offset < after


def test_a_recording_that_perf_did_not_finish_gives_its_samples_with_a_warning(record):
    path = record()
    data = bytearray(path.read_bytes())
    start, size = struct.unpack_from("<2Q", data, 40)
    struct.pack_into("<Q", data, 48, 0)  # perf fills in the size last
    unfinished = read(bytes(data[: start + size]))
    assert unfinished.snapshot.samples == read(path).snapshot.samples
    assert "did not finish" in unfinished.warnings[0]


def test_standard_input_is_read(record):
    path = record(piped=True)
    script = (
        "from tailsnap.agent.formats.perf_data.reader import read_perf_data\n"
        "with read_perf_data('-') as recording: print(len(recording.snapshot.samples))"
    )
    count = subprocess.check_output([sys.executable, "-c", script], input=path.read_bytes())
    assert int(count) == len(read(path).snapshot.samples) > 0
