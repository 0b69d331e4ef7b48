import gzip
import io
import re
import shutil
import subprocess
import time
import zipfile
from collections import Counter

import pytest

from support.otlp import read_traces
from support.programs import MS, TAILSNAP, recording, require
from tailsnap.agent.cli.progress import Progress

SCRIPTS = [
    "c_demo_sampling",
    "demo_with_branch_misses",
    "hello_world_userspace",
    "memmove_decode_error",
    "page_fault",
    "simple_gogo",
]
PERF_DATA = ["branch-4.14", "hybrid_topology", "intel_pt-4.14", "singleprocess-3.4"]


def script_text(*stacks):
    """One sample a millisecond. Each stack is written outermost first."""
    lines = []
    for index, stack in enumerate(stacks):
        lines.append(f"server 40/41 100.{index:03}000000: 1000000 cpu-clock:")
        lines += [f"\t401000 {name}+0x1 (/bin/server)" for name in reversed(stack.split())]
        lines.append("")
    return "\n".join(lines) + "\n"


TEXT = script_text("main", "main handle", "main", *["main handle parse"] * 5, "main")


@pytest.fixture
def text_file(tmp_path):
    path = tmp_path / "perf.txt"
    path.write_text(TEXT)
    return path


def run(*arguments, **options):
    command = [TAILSNAP, "decode", *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, **options)


@pytest.fixture
def decoded(tmp_path):
    def decoded(*arguments, **options):
        result = run(*arguments, "-o", tmp_path / "out.jsonl", "--quiet", **options)
        assert result.returncode == 0, result.stderr
        return read_traces(tmp_path / "out.jsonl")

    return decoded


def totals_in_text(text):
    totals = Counter()
    for period, event in re.findall(r"\d: +(\d+) +(?:cpu_\w+/)?([\w-]+)[/:]", text):
        if event == "cycles":
            totals["tailsnap.samples"] += 1
        elif event not in ("branches", "psb", "cbr") or " => " not in text:
            totals[f"tailsnap.event.{event}"] += int(period)
    return totals


def totals_in_traces(roots):
    totals = Counter()
    for root in roots:
        for name, value in root.attributes.items():
            if name.startswith(("tailsnap.samples", "tailsnap.event.")):
                totals[name] += value
    return totals


@pytest.mark.parametrize("name", SCRIPTS)
def test_real_script_text_decodes_with_the_texts_totals(name, decoded):
    path = recording(f"perf-script/{name}.perf.gz")
    roots = decoded(path)
    assert all(root.children for root in roots)
    assert totals_in_traces(roots) == totals_in_text(gzip.decompress(path.read_bytes()).decode())


@pytest.mark.parametrize("name", PERF_DATA)
def test_real_perf_data_decodes_with_perfs_totals(name, decoded):
    require(shutil.which("perf"), "perf")
    path = recording(f"perf-data/perf.data.{name}")
    command = ["perf", "script", "-f", "--no-itrace", "-F", "time,period,event", "-i", path]
    expected = totals_in_text(subprocess.check_output(command, text=True))
    assert expected["tailsnap.samples"]
    assert totals_in_traces(decoded(path)) == expected


def test_each_exact_call_of_a_trigger_is_a_trace(decoded):
    path = recording("perf-script/hello_world_userspace.perf.gz")
    text = gzip.decompress(path.read_bytes()).decode()
    calls = len(re.findall(r" call .* => +\w+ _dl_lookup_symbol_x\+0x0 ", text))
    assert len(decoded(path, "--trigger", "_dl_lookup_symbol_x")) == calls > 1


def test_the_waterfall_goes_to_standard_output(text_file):
    result = run(text_file)
    assert (result.returncode, result.stderr) == (0, "")
    assert "parse" in result.stdout


def test_a_threshold_and_a_count_select_among_a_triggers_calls(text_file, decoded):
    def lengths(*options):
        return [root.duration for root in decoded(text_file, "--trigger", "handle", *options)]

    assert lengths() == [MS, 5 * MS]
    assert lengths("--slower-than", "2ms") == [5 * MS]
    assert lengths("--count", "1") == [MS]
    assert lengths("--slower-than", "1s") == []


def test_text_is_dated_by_its_file(text_file, decoded):
    [root] = decoded(text_file)
    assert root.end == text_file.stat().st_mtime_ns


def test_text_can_come_from_a_pipe_and_names_its_process(decoded):
    [root] = decoded("-", "--max-spans", "3", input=TEXT)
    assert (root.resource["service.name"], root.resource["process.pid"]) == ("server", 40)
    assert len(list(root.walk())) == 3


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--trigger", "hanlde"], "did you mean handle?"),
        (["--trigger", "addr:0x1234"], "by name alone"),
        (["--slower-than", "1ms"], "needs --trigger"),
        (["--symfs", "/nonexistent"], "/nonexistent"),
    ],
)
def test_bad_options_are_named_and_leave_the_output_alone(text_file, options, message):
    output = text_file.with_name("earlier.jsonl")
    output.write_text("kept")
    result = run(text_file, *options, "-o", output)
    assert (result.returncode, output.read_text()) == (2, "kept")
    assert message in result.stderr


@pytest.mark.parametrize(
    ("content", "message"),
    [(None, "No such file"), (b"", "no samples"), (b"\x7fELF\n" * 9, "neither a perf.data")],
)
def test_a_bad_file_is_named_and_leaves_the_output_alone(tmp_path, content, message):
    path, output = tmp_path / "input", tmp_path / "earlier.jsonl"
    output.write_text("kept")
    if content is not None:
        path.write_bytes(content)
    result = run(path, "-o", output)
    assert (result.returncode, output.read_text()) == (2, "kept")
    assert message in result.stderr
    assert str(path) in result.stderr


def test_an_endless_stream_of_something_else_is_refused():
    with subprocess.Popen(["yes"], stdout=subprocess.PIPE) as endless:
        result = run("-", stdin=endless.stdout)
    assert result.returncode == 2
    assert "neither a perf.data" in result.stderr


def test_the_input_is_never_overwritten(text_file):
    both = text_file.rename(text_file.with_suffix(".jsonl"))
    assert run(both, "-o", both).returncode == 2
    assert both.read_text() == TEXT


def test_a_long_job_reports_progress_and_a_short_one_does_not():
    stream = io.StringIO()
    with Progress(stream, "reading", delay=60):
        pass
    assert stream.getvalue() == ""
    progress = Progress(stream, "reading", delay=0)
    next(progress.through("abc", "samples", total=3000))
    with progress:
        while not stream.getvalue():
            time.sleep(0.01)
    assert stream.getvalue() == "tailsnap: samples: 1 of 3,000\n"


@pytest.mark.parametrize(("keep", "message"), [(None, "holds no snapshots"), (40, "cannot unpack")])
def test_a_zip_that_is_no_whole_bundle_is_refused(tmp_path, keep, message):
    path = tmp_path / "other.zip"
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("../notes.txt", "text")
    path.write_bytes(path.read_bytes()[:keep])
    done = subprocess.run([TAILSNAP, "decode", path], capture_output=True, text=True)
    assert (done.returncode, message in done.stderr) == (2, True), done.stderr
