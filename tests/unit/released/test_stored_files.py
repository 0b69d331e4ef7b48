"""What the first release stored opens whole."""

import dataclasses
import json
import os
import shutil
import subprocess
from pathlib import Path

import pytest

from support.otlp import read_traces
from support.programs import MS, TAILSNAP
from support.receivers import Receiver
from support.sample_traces import slow_call
from support.stored_snapshots import read, written
from tailsnap.agent.config.annotation import parse_annotation
from tailsnap.agent.config.configuration import parse_configuration
from tailsnap.agent.formats.perf_data import stored_v1
from tailsnap.agent.model import snapshot as model
from tailsnap.exporters import spool_v1
from tailsnap.exporters.metrics import Metrics
from tailsnap.exporters.model import Span, Trace
from tailsnap.exporters.outputs import ExportSettings, Outputs

FILES = Path(__file__).with_name("files")
# Fields in memory that are meant to be lost on the way to disk, as "Class.field".
NOT_STORED = set()


@pytest.fixture(autouse=True)
def _plain_environment(monkeypatch, tmp_path):
    for name in [name for name in os.environ if name.startswith("OTEL_")]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.chdir(tmp_path)


def section(data):
    return json.loads(data[data.rindex(b'{"version"') :])


def within(old, new):
    """`new`, without the keys that have been added since `old`."""
    if isinstance(old, dict) and isinstance(new, dict):
        return {key: within(old[key], new[key]) for key in new if key in old}
    if isinstance(old, list) and isinstance(new, list) and len(old) == len(new):
        return list(map(within, old, new))
    return new


def described(root):
    return [
        (s.name, s.start, s.end, s.parent and s.parent.name, s.status, s.attributes, s.resource)
        for s in root.walk()
    ]


@pytest.mark.parametrize("name", ["sampled", "pt"])
def test_a_snapshot_loses_nothing_when_it_is_read_and_stored_again(name):
    released = (FILES / f"{name}.perf.data").read_bytes()
    recording = read(released)
    assert recording.warnings == ()
    assert within(section(released), section(written(recording.snapshot))) == section(released)


@pytest.mark.parametrize("name", ["sampled", "pt"])
def test_a_snapshot_decodes_to_the_trace_that_it_did(name):
    command = [TAILSNAP, "decode", FILES / f"{name}.perf.data", "--symfs", FILES / "symfs"]
    subprocess.run([*command, "--quiet", "-o", "today.jsonl"], check=True)
    [released], [today] = read_traces(FILES / f"{name}.jsonl"), read_traces("today.jsonl")
    for old, new in zip(described(released), described(today), strict=True):
        assert within(list(old), list(new)) == list(old)
    assert today.parent_id == released.parent_id


def test_a_spool_is_sent_as_its_run_wrote_it_to_a_file():
    shutil.copytree(FILES / "spool", "spool")
    with Receiver("http/protobuf") as receiver:
        settings = ExportSettings(otlp_endpoint=receiver.url, spool_directory=Path("spool"))
        with Outputs(dataclasses.replace(settings, lossless=True), Metrics()):
            pass
        sent = receiver.traces()
    released = [*read_traces(FILES / "sampled.jsonl"), *read_traces(FILES / "pt.jsonl")]
    assert list(map(described, sent)) == list(map(described, released))
    assert [(each.trace_id, each.span_id, each.parent_id) for each in sent] == [
        (each.trace_id, each.span_id, each.parent_id) for each in released
    ]
    assert os.listdir("spool") == ["lock"]


def test_the_daemon_adds_to_a_file_of_traces():
    path = Path(shutil.copy(FILES / "sampled.jsonl", "traces.jsonl"))
    with Outputs(ExportSettings(outputs=(path,), daemon=True), Metrics()) as outputs:
        outputs.submit(slow_call("later"), "t")
    assert path.read_bytes().startswith((FILES / "sampled.jsonl").read_bytes())
    assert [trace.name for trace in read_traces(path)] == ["handle", "later"]


def test_each_key_of_a_configuration_keeps_its_meaning():
    configuration = parse_configuration((FILES / "configuration.yaml").read_bytes(), "released")
    query, fsync = (rule.trigger for rule in configuration.rules)
    assert (query.name, query.spec.text) == ("slow-query", "usdt:postgresql:query__start")
    assert [spec.text for spec in query.until] == ["usdt:postgresql:query__done"]
    assert (query.slower_than, query.still_running_after) == (200 * MS, 5000 * MS)
    assert [each.name for each in (*query.arguments, *fsync.arguments)] == ["db.query.text", "fd"]
    assert (query.max_spans, query.limits.traces_per_minute, query.limits.overhead) == (50, 5, None)
    assert (fsync.name, fsync.slower_than, fsync.exit_probe) == ("libc:fsync", 10 * MS, "overdue")
    assert (fsync.limits.traces_per_minute, fsync.limits.overhead) == (12, 0.01)
    assert fsync.max_spans == 300

    match = configuration.rules[0].match
    assert match.executable == ("postgres", "/usr/lib/postgresql/*/bin/postgres")
    assert (match.namespace, match.labels) == (("orders",), (("app", "db"),))
    assert (match.container, match.unit, match.cgroup) == (("main",), ("postgresql",), ("*/batch",))

    capture, export = configuration.capture, configuration.export
    assert (capture.sampling, capture.include_kernel, capture.debug_perf) == (True, True, True)
    assert (capture.callgraph_mode, capture.working_directory) == ("fp", Path("debug"))
    assert [event.name for event in capture.events] == ["cache-misses", "branch-misses"]
    assert (capture.timer_resolution.frequency, capture.snapshot_size) == (4000, 8 << 20)
    assert (export.otlp_endpoint, export.otlp_protocol) == ("http://127.0.0.1:4317", "grpc")
    assert export.outputs == (Path("traces.jsonl"), Path("traces.perfetto"))
    assert (export.queue_size, export.spool_size) == (16 << 20, 64 << 20)
    assert export.spool_directory == Path("spool")
    assert configuration.metrics_address == "127.0.0.1:9464"

    policy = configuration.annotations
    assert (policy.namespaces, policy.min_slower_than) == (("orders", "team-*"), 2 * MS)
    assert (policy.triggers_per_pod, policy.triggers_per_node) == (2, 10)
    [rule] = parse_annotation((FILES / "annotation.yaml").read_text(), "orders/web", "u1", policy)
    asked = rule.trigger
    assert (asked.name, asked.spec.text) == ("pod:orders/web/1", "handle")
    assert (asked.slower_than, asked.still_running_after) == (10 * MS, 1000 * MS)
    assert (asked.until[0].text, asked.arguments[0].name) == ("finish", "user")
    assert (rule.match.executable, rule.match.container) == (("server",), ("main",))


@pytest.mark.parametrize(
    ("in_memory", "on_disk"),
    [
        (model.Snapshot, stored_v1.SnapshotV1),
        (model.Region, stored_v1.RegionV1),
        (model.Thread, stored_v1.ThreadV1),
        (model.Wait, stored_v1.WaitV1),
        (model.Call, stored_v1.CallV1),
        (model.PtRecording, stored_v1.PtRecordingV1),
        (model.PtBuffer, stored_v1.PtBufferV1),
        (model.Switch, stored_v1.SwitchV1),
        (Trace, spool_v1.TraceV1),
        (Span, spool_v1.SpanV1),
    ],
)
def test_a_new_field_is_not_left_off_the_disk_by_accident(in_memory, on_disk):
    names = {f"{in_memory.__name__}.{field.name}" for field in dataclasses.fields(in_memory)}
    advice = f"add it as {on_disk.__module__} says, or to NOT_STORED"
    assert len(names - NOT_STORED) <= len(on_disk.__struct_fields__), advice
