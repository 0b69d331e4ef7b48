"""`tailsnap decode` on what stock perf makes of odd names, sparse options and changed files."""

import shutil
import subprocess

import pytest

from support.otlp import read_traces
from support.programs import MS, TAILSNAP, build, require
from tailsnap.agent.formats.perf_script.reader import read_perf_script

NAMES = [
    *("#1 worker", "#w", "# w", "#", "a  b", "12", "1 2/3", "a:b:", "[x] [003]", "(y)"),
    *("a 1 2.5: b", "1 2.5:", "", "é\xa0è", "f00 main (x)"),
]
CLOCK = "-e", "cpu-clock", "-F", "2000", "--call-graph", "dwarf,2048"


def record(directory, options, *names):
    """The recording, and how long the call took in each process by the program's own clock."""
    require(shutil.which("perf"), "perf")
    program, data = shutil.copy(build("named_threads.c"), directory / "app"), directory / "data"
    command = ["perf", "record", "-N", "-m", "1024", *options, "-o", data, program, *names]
    result = subprocess.run(command, capture_output=True, text=True)
    require(result.returncode == 0, f"permission to run perf record: {result.stderr}")
    return data, dict(map(int, line.split()) for line in result.stdout.splitlines())


def script(data, *options):
    with data.with_suffix(".txt").open("w") as text:
        subprocess.run(["perf", "script", "--no-inline", "-i", data, *options], stdout=text)
    return data.with_suffix(".txt")


def decode(path, *options, status=0):
    output = path.with_suffix(".jsonl")
    command = [TAILSNAP, "decode", path, "--quiet", "-o", output, *options]
    result = subprocess.run(command, capture_output=True, text=True)
    assert result.returncode == status, result.stderr
    return result.stderr if status else (read_traces(output), result.stderr)


def test_a_thread_may_have_any_name(tmp_path):
    data, calls = record(tmp_path, CLOCK, *NAMES)
    tids = script(data, "-F", "tid").read_text().split()
    for options in ((), ("--ns", "-F", "+pid"), ("--hide-call-graph", "--header")):
        text = read_perf_script(script(data, *options))
        names = {thread.tid: thread.name for thread in text.snapshot.threads}
        assert [names[pid] for pid in calls] == NAMES
        assert [str(sample.tid) for sample in text.snapshot.samples] == tids


def test_a_sleep_without_a_stack_does_not_split_its_call(tmp_path):
    data, calls = record(tmp_path, (*CLOCK, "--switch-events"), *"abcdef")
    for path in (data, script(data, "--ns", "-F", "+pid", "--show-switch-events")):
        traces, log = decode(path, "--trigger", "handle")
        assert [trace.resource["process.pid"] for trace in traces] == list(calls)
        for trace in traces:
            assert sum(span.duration for span in trace.find("[blocked]")) >= 19 * MS
            assert not trace.find("spin", "[blocked]")
        assert log.count("sleeps without a stack") == 1


def test_a_file_that_changed_or_went_gets_one_warning(tmp_path):
    data, _ = record(tmp_path, (*CLOCK, "--buildid-mmap"), *"abc")
    shutil.copy(build("named_threads.c", "-O0"), tmp_path / "app")
    assert decode(data)[1].count(f"{tmp_path}/app is not the build that ran") == 1
    (tmp_path / "app").unlink()
    assert decode(data)[1].count(f"{tmp_path}/app was not found") == 1


@pytest.mark.parametrize(
    "options",
    [("-e", "page-faults", "-c", "1", "-g"), (*CLOCK, "--no-timestamp", "--per-thread", "-F9999")],
)
def test_a_recording_that_cannot_give_durations_says_so(tmp_path, options):
    data, _ = record(tmp_path, options, *"abc")
    assert "cannot give durations" in decode(data)[1]
    threshold = "--trigger", "main", "--slower-than", "1ms"
    assert "cannot give durations" in decode(data, *threshold, status=2)


def test_a_lost_trace_is_a_failure(tmp_path):
    data, _ = record(tmp_path, CLOCK, "a")
    data.with_suffix(".jsonl").symlink_to("/dev/full")
    assert "No space left" in decode(data, status=1)
