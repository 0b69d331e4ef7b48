"""`view` and `report`."""

import gzip
import json
import math
import subprocess

import pytest
from click.testing import CliRunner
from pytest import approx

from support.programs import ROOT, TAILSNAP
from support.sample_traces import wide_call
from support.saved_traces import caused, lines_of, many, save
from tailsnap.agent.cli.main import tailsnap
from tailsnap.agent.cli.saved_files import saved_traces
from tailsnap.agent.errors import InputError
from tailsnap.exporters.envelope import pack, unpack
from tailsnap.exporters.otlp import json_reader
from tailsnap.exporters.perfetto import PerfettoEncoder

RELEASED = ROOT / "tests/unit/released/files"
CONTEXT = f"00-{'ab' * 16}-{'cd' * 8}-01"


@pytest.fixture(autouse=True)
def collector_left_alone(monkeypatch):
    monkeypatch.setattr("gc.freeze", lambda: None)
    monkeypatch.setattr("gc.set_threshold", lambda _: None)


def run(*arguments):
    return CliRunner().invoke(tailsnap, list(map(str, arguments)), catch_exceptions=False).stdout


def report(*files):
    return json.loads(run("report", "--json", *files))["triggers"]


def counts(*files):
    return {cause["function"]: cause["calls"] for cause in report(*files)[0]["causes"]}


@pytest.fixture
def saved(tmp_path):
    return save(tmp_path / "slow.jsonl", many(20))


def test_causes_are_ranked_by_excess_time_and_not_by_count(saved):
    [trigger] = report(saved)
    assert (trigger["trigger"], trigger["calls"], trigger["normal_ns"]) == ("handle", 20, 20e6)
    assert [(c["function"], c["kind"], c["calls"], c["share"]) for c in trigger["causes"]] == [
        ("lookup", "lock", 2, approx(200.5 / 284.5)),
        ("back_off", "timer", 6, approx(60 / 284.5)),
        ("compress", "cpu", 12, approx(24 / 284.5)),
    ]
    lock = trigger["causes"][0]
    assert (lock["p50_ns"], lock["p99_ns"], lock["max_ns"]) == (120e6, 120.5e6, 120.5e6)
    assert lock["example"] == lock["trace_ids"][1]


def test_the_example_in_the_text_opens_in_view(saved):
    row = run("report", saved).splitlines()[3].split()
    assert row[:4] == ["21%", "6", "back_off:", "sleeping"]
    shown = run("view", saved, "--trace", row[-1].upper())
    assert shown.count("cause:") == 1
    assert "cause: 10.0 ms sleeping in back_off; a normal call spends next to none there" in shown
    with pytest.raises(InputError, match='no trace has the ID "xyz"'):
        run("view", saved, "--trace", "xyz")


def test_the_slowest_come_first(saved):
    titles = [line for line in run("view", saved, "--slowest", 3).splitlines() if "server[" in line]
    assert [title.split()[1] for title in titles] == ["120", "120", "30.0"]


def test_released_traces_get_a_cause_by_time_alone_and_say_so():
    file = RELEASED / "sampled.jsonl"
    [trigger] = report(file)
    assert (trigger["trigger"], trigger["without_recorded_cause"]) == ("slow", 1)
    assert [(each["function"], each["kind"]) for each in trigger["causes"]] == [("flush", "disk")]
    assert "saved without a cause: ranked by time alone" in run("report", file)
    assert "14.0 ms waiting for the disk in flush; by time alone" in run("view", file)
    assert run("view", *RELEASED.glob("*.jsonl")).count("cause:") == 3


def test_a_call_that_was_first_reported_as_still_running_counts_once(tmp_path):
    running = {"tailsnap.outcome": "still_running"}
    traces = [caused(1, "f", "lock", 50, running), caused(1, "f", "lock", 90)]
    traces.append(caused(2, "f", "lock", 60, running))
    for order in (traces, traces[::-1]):
        [trigger] = report(save(tmp_path / "t.jsonl", order))
        assert (trigger["calls"], trigger["excess_ns"]) == (2, 150e6)


def test_a_trace_comes_back_whole_from_lines_in_files_of_any_order(tmp_path):
    trace = wide_call(
        1200, {"n": 2**62 + 1, "ratio": 0.5, "far": -math.inf, "ok": False, "text": ""}
    )
    trace.root.attributes["tailsnap.outcome"] = "returned"
    first, *rest = lines_of(trace, error="failed")
    assert len(rest) == 2
    (tmp_path / "t.jsonl.1").write_bytes(first)
    (tmp_path / "t.jsonl").write_bytes(b"".join(rest))
    [read] = saved_traces(sorted(tmp_path.iterdir()), "view")
    assert (read.trace.spans, read.trace.error) == (trace.spans, "failed")


@pytest.mark.parametrize("window", [5, 10_000])
def test_calls_under_one_traceparent_stay_apart(tmp_path, monkeypatch, window):
    monkeypatch.setattr(json_reader, "WINDOW_SPANS", window)
    lines = [line for trace in many(20) for line in lines_of(trace, traceparent=CONTEXT)]
    (tmp_path / "t").write_bytes(b"".join(lines))
    assert counts(tmp_path / "t") == {"lookup": 2, "back_off": 6, "compress": 12}


@pytest.mark.parametrize(
    "resave",
    [
        lambda data: data.replace(b"\n", b"\r\n\r\n"),
        lambda data: data.decode().encode("utf-16"),
        lambda data: b"".join(b"\xef\xbb\xbf" + line for line in data.splitlines(keepends=True)),
        lambda data: data.replace(b'"status":{}', b'"status":{"message":null}'),
        bytes.rstrip,
    ],
)
def test_a_file_reads_the_same_however_it_was_saved(saved, resave, caplog):
    before = report(saved)
    saved.write_bytes(resave(saved.read_bytes()))
    assert (report(saved), caplog.messages) == (before, [])


def test_what_is_left_out_is_counted(saved, caplog):
    data = saved.read_bytes()
    stray = lines_of(caused(99, "f", "cpu", 1, helpers=600))[1]
    saved.write_bytes(data[100:] + stray + data.splitlines(keepends=True)[5] + data[:300])
    assert counts(saved) == {"lookup": 1, "back_off": 6, "compress": 12}
    assert sorted(message.removeprefix(str(saved)) for message in caplog.messages) == [
        ": skipped 2 lines that are cut short or damaged (the first is line 1)",
        "spans left out, as they are under no root span of Tailsnap's: 91",
        "traces left out, as they were copies of others: 1",
    ]


def test_a_file_of_one_cut_line_is_no_other_kind_of_file(saved, tmp_path, caplog):
    (tmp_path / "cut").write_bytes(saved.read_bytes()[:200])
    assert report(tmp_path / "cut", saved)[0]["calls"] == 20
    assert "skipped 1 line that is cut short" in caplog.text


@pytest.mark.parametrize(
    ("make", "kind"),
    [
        (lambda _: (RELEASED / "sampled.perf.data").read_bytes(), "a perf.data"),
        (lambda _: b"".join(PerfettoEncoder().encode(unpack(pack(next(many(1)))))), "a Perfetto"),
        (gzip.compress, "compressed with gzip"),
        (lambda _: b"<!DOCTYPE html>\n<html>", "an HTML page"),
        (lambda _: b"tailsnap: attached to 7\n" * 999, "a log"),
        (lambda _: b'{"time": "12:00", "level": "info"}\n', "a log"),
        (lambda _: b"shop 7 [001] 12.345678: 1000 cpu-clock:\n", "the text of perf script"),
        (lambda data: json.dumps(json.loads(data.splitlines()[0]), indent=2).encode(), "indented"),
        (lambda data: b"[" + b",".join(data.splitlines()) + b"]", "a JSON array"),
        (
            lambda data: json.dumps([json.loads(data.splitlines()[0])], indent=2).encode(),
            "a JSON ar",
        ),
        (lambda _: bytes(range(256)), "a binary file"),
    ],
)
def test_any_other_file_is_named_and_an_earlier_page_is_kept(saved, tmp_path, make, kind):
    saved.write_bytes(make(saved.read_bytes()))
    (page := tmp_path / "page.html").write_text("earlier")
    with pytest.raises(InputError, match=f"slow.jsonl is {kind}"):
        run("report", saved, "-o", page)
    assert page.read_text() == "earlier"


def test_a_directory_and_a_missing_file_are_named(tmp_path):
    with pytest.raises(InputError, match="is a directory"):
        run("view", tmp_path)
    with pytest.raises(InputError, match="No such file"):
        run("view", tmp_path / "none")


@pytest.mark.parametrize("command", ["view", "report"])
def test_a_pipe_is_read_and_a_files_text_cannot_drive_the_terminal(saved, command):
    data = saved.read_bytes().replace(b"lookup", rb"look\u001b[2Jup")
    done = subprocess.run([TAILSNAP, command, "-"], input=data, capture_output=True, check=True)
    assert (rb"look\x1b[2Jup" in done.stdout, b"\x1b" in done.stdout) == (True, False)
