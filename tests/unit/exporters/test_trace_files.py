import json
import math
import os
import subprocess
import sys
import threading
from dataclasses import replace

import pytest
from perfetto.protos.perfetto.trace import perfetto_trace_pb2 as perfetto

from support.otlp import read_traces
from support.programs import MS, ROOT
from support.receivers import eventually
from support.sample_traces import EPOCH, RESOURCE, deep_call, slow_call, span, wide_call
from tailsnap.exporters.errors import SettingsError
from tailsnap.exporters.metrics import EXPORT_ERRORS, EXPORT_QUEUE_BYTES
from tailsnap.exporters.model import Trace

DISTRO = {"telemetry.distro.name": "tailsnap"}
TRACEPARENT = "00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01"


@pytest.fixture
def path(tmp_path):
    return tmp_path / "traces.jsonl"


def test_a_trace_reads_back_to_the_nanosecond(export, path, outcomes):
    export([slow_call(error="unwound")], path)
    [trace] = read_traces(path)
    assert (trace.name, trace.start, trace.duration) == ("handle", EPOCH, 61_200_000)
    assert trace.time_in("flush", "[blocked]") == 30_200_000
    assert (trace.status, trace.status_message) == ("error", "unwound")
    assert trace.resource == RESOURCE | DISTRO
    assert {child.status for child in trace.children} == {"unset"}
    assert outcomes() == {"exported": 1}


def test_values_are_spelt_as_otlp_json_says(export, path):
    values = {"b": True, "i": -(2**63), "big": 2**64 - 1, "huge": 2**70, "f": 0.5, "n": math.nan}
    export([Trace((span("f", 0, 1, -1, values),))], path)
    [raw] = json.loads(path.read_text())["resourceSpans"][0]["scopeSpans"][0]["spans"]
    assert [pair["value"] for pair in raw["attributes"]] == [
        {"boolValue": True},
        {"intValue": "-9223372036854775808"},
        {"stringValue": "18446744073709551615"},
        {"stringValue": "1180591620717411303424"},
        {"doubleValue": 0.5},
        {"doubleValue": "NaN"},
    ]
    assert (raw["kind"], raw["startTimeUnixNano"]) == (1, "1700000000123456789")


def test_text_stays_text_but_a_stack_trace_keeps_its_lines(export, path):
    root = {"query": "a\x1b[2Jb\n\udcff", "long": "x" * 100_000, "code.stacktrace": "f\x07\nmain"}
    export([slow_call("bad\udc80\u202e", root)], path)
    [trace] = read_traces(path)
    assert trace.name == r"bad\x80\u202e"
    assert trace.attributes["query"] == r"a\x1b[2Jb\n\xff"
    assert trace.attributes["long"] == "x" * 4095 + "…"
    assert trace.attributes["code.stacktrace"] == "f\\x07\nmain"


@pytest.mark.parametrize("context", [TRACEPARENT, f" {TRACEPARENT}", f"01{TRACEPARENT[2:]}-more"])
def test_a_traceparent_makes_the_call_a_child_of_the_applications_span(export, path, context):
    export([slow_call(traceparent=context)] * 2, path)
    parents = [(trace.trace_id, trace.parent_id) for trace in read_traces(path)]
    assert parents == [("0af7651916cd43dd8448eb211c80319c", "b7ad6b7169203331")] * 2


@pytest.mark.parametrize(
    "context",
    [
        "hello",
        TRACEPARENT.upper(),
        TRACEPARENT + "-more",
        "ff" + TRACEPARENT[2:],
        f"00-{'0' * 32}-b7ad6b7169203331-01",
        f"00-0af7651916cd43dd8448eb211c80319c-{'0' * 16}-01",
    ],
)
def test_an_invalid_traceparent_is_ignored_visibly(export, path, context, caplog):
    export([slow_call(traceparent=context)] * 2, path)
    for trace in read_traces(path):
        assert (trace.parent_id, trace.attributes["tailsnap.invalid_traceparent"]) == ("", context)
    assert caplog.text.count("not a W3C trace context") == 1


def test_a_command_lets_the_variables_name_the_program(export, path, monkeypatch):
    monkeypatch.setenv("OTEL_RESOURCE_ATTRIBUTES", "service.name=loses, team = a%2Cb")
    monkeypatch.setenv("OTEL_SERVICE_NAME", "checkout")
    export([slow_call()], path)
    assert read_traces(path)[0].resource == {
        **RESOURCE,
        **DISTRO,
        "service.name": "checkout",
        "team": "a,b",
    }


def test_a_daemon_lends_its_place_but_not_its_identity(export, path, monkeypatch):
    monkeypatch.setenv("OTEL_RESOURCE_ATTRIBUTES", "k8s.pod.name=agent-x,k8s.cluster.name=east")
    monkeypatch.setenv("OTEL_SERVICE_NAME", "agent")
    export([slow_call()], path, daemon=True)
    assert read_traces(path)[0].resource == {**RESOURCE, **DISTRO, "k8s.cluster.name": "east"}


def test_a_run_that_fails_to_start_leaves_files_as_they_were(outputs, path):
    path.write_text("precious\n")
    new = path.with_name("new.pftrace")
    with pytest.raises(RuntimeError), outputs(path, new):
        raise RuntimeError
    with pytest.raises(SettingsError, match="No such file"), outputs(path, new / "a/b.jsonl"):
        pass
    assert (path.read_text(), new.exists()) == ("precious\n", False)


@pytest.mark.parametrize("count", [0, 1])
def test_a_command_replaces_an_earlier_runs_traces(export, path, count):
    export([slow_call("old")], path)
    export([slow_call("new")] * count, path)
    assert [trace.name for trace in read_traces(path)] == ["new"] * count


def test_a_restarted_daemon_keeps_earlier_lines_even_after_a_torn_one(export, path):
    export([slow_call("old")], path, daemon=True)
    first = path.read_bytes()
    path.write_bytes(first + first[:50])
    export([slow_call("new")], path, daemon=True)
    old, torn, new = path.read_bytes().splitlines(keepends=True)
    assert (old, torn) == (first, first[:50] + b"\n")
    assert json.loads(new)["resourceSpans"][0]["scopeSpans"][0]["spans"][0]["name"] == "new"


def test_a_daemon_follows_log_rotation(outputs, path):
    with outputs(path, daemon=True) as opened:
        opened.submit(slow_call("old"), "t")
        eventually(lambda: read_traces(path))
        rotated = path.rename(path.with_suffix(".1"))
        opened.submit(slow_call("new"), "t")
    assert [[t.name for t in read_traces(each)] for each in (rotated, path)] == [["old"], ["new"]]


def test_unusable_outputs_are_refused_at_the_start(outputs, path):
    pipe = path.with_name("pipe.jsonl")
    os.mkfifo(pipe)
    cases = {"format": [path.with_suffix(".json")], "twice": [path, path], "reader": [pipe]}
    for cause, files in cases.items():
        with pytest.raises(SettingsError, match=cause), outputs(*files):
            pass


def test_a_full_disk_is_reported_once_and_spares_other_outputs(
    export, path, outcomes, metrics, caplog
):
    full = path.with_name("full.jsonl")
    full.symlink_to("/dev/full")
    export([slow_call()] * 7, full, path)
    assert len(read_traces(path)) == 7
    assert outcomes() == {"export_failed": 7}
    assert metrics.value(EXPORT_ERRORS, output="file", reason="disk_full") == 7
    assert caplog.text.count("No space left on device") == 1


def test_a_write_that_runs_out_of_room_leaves_no_half_trace(path):
    script = f"""
import pathlib, resource
from support.sample_traces import slow_call, wide_call
from tailsnap.exporters.outputs import ExportSettings, Metrics, Outputs
resource.setrlimit(resource.RLIMIT_FSIZE, (200_000, 200_000))
with Outputs(ExportSettings(outputs=(pathlib.Path({str(path)!r}),)), Metrics()) as outputs:
    for trace in slow_call("before"), wide_call(5000), slow_call("after"):
        outputs.submit(trace, None)
"""
    run = subprocess.run([sys.executable, "-c", script], cwd=ROOT / "tests", capture_output=True)
    assert b"File too large" in run.stderr
    assert [trace.name for trace in read_traces(path)] == ["before", "after"]


def test_a_lossless_source_waits_for_a_small_queue(export, path, outcomes):
    export([slow_call()] * 211, path, queue_size=1, lossless=True)
    assert (len(read_traces(path)), outcomes()) == (211, {"exported": 211})


def test_every_trace_of_a_storm_gets_one_outcome_and_one_callback(outputs, path, outcomes, metrics):
    done = []

    def storm():
        for _ in range(127):
            opened.submit(slow_call(), "t", done.append)

    with outputs(path, path.with_suffix(".pftrace"), queue_size=20_000) as opened:
        threads = [threading.Thread(target=storm) for _ in range(8)]
        for thread in threads:
            thread.start()
        for thread in threads:
            thread.join()
    assert sum(outcomes().values()) == len(done) == 8 * 127
    assert outcomes().keys() <= {"exported", "queue_full"}
    assert len(read_traces(path)) >= outcomes()["exported"]
    assert metrics.value(EXPORT_QUEUE_BYTES) == 0


def test_a_malformed_trace_does_not_stop_those_behind_it(export, path, outcomes):
    export([Trace((span("f", 0, 1, 5),)), slow_call()], path)
    assert outcomes() == {"export_failed": 1, "exported": 1}


def test_without_an_endpoint_no_network_library_is_loaded(path):
    script = f"""
import pathlib, sys
from tailsnap.exporters.outputs import ExportSettings, Metrics, Outputs
with Outputs(ExportSettings(outputs=(pathlib.Path({str(path)!r}),)), Metrics()):
    print(*{{"grpc", "requests", "opentelemetry", "rich", "perfetto"}} & sys.modules.keys())
"""
    assert subprocess.check_output([sys.executable, "-c", script]) == b"\n"


def perfetto_slices(path):
    """(track, depth, name, start, end), matching each end to the latest begin as Perfetto does."""
    packets = perfetto.Trace.FromString(path.read_bytes()).packet
    described = {packet.track_descriptor.uuid for packet in packets}
    assert all(packet.trusted_packet_sequence_id for packet in packets)
    stacks, slices = {}, []
    for packet in sorted(packets, key=lambda packet: packet.timestamp):
        event = packet.track_event
        stack = stacks.setdefault(event.track_uuid, [])
        if event.type == event.TYPE_SLICE_BEGIN:
            assert event.track_uuid in described
            stack.append([event.track_uuid, len(stack), event.name, packet.timestamp - EPOCH])
            slices.append(stack[-1])
        elif event.type == event.TYPE_SLICE_END:
            stack.pop().append(packet.timestamp - EPOCH)
    return slices


def test_perfetto_slices_nest_with_nanosecond_times(export, tmp_path):
    spans = (
        span("f", 0, 0.000_107, -1),
        span("g", 0, 0.000_003, 0),
        span("h", 0.000_003, 0.000_003, 0),
    )
    export([Trace(spans, RESOURCE)], path := tmp_path / "a.perfetto")
    slices = [each[1:] for each in perfetto_slices(path)]
    assert slices == [[0, "f", 0, 107], [1, "g", 0, 3], [1, "h", 3, 3]]


def test_calls_that_overlap_on_one_thread_get_separate_perfetto_tracks(export, tmp_path):
    calls = [Trace((span(n, t, t + 10, -1),), RESOURCE) for n, t in (("a", 0), ("b", 5), ("c", 10))]
    export(calls, path := tmp_path / "a.pftrace")
    a, b, c = perfetto_slices(path)
    assert a[0] == c[0] != b[0]
    assert b[1:] == [0, "b", 5 * MS, 15 * MS]


def test_each_event_has_its_own_perfetto_track(export, tmp_path):
    counters = {
        "page-faults": ((EPOCH + 5, 3), (EPOCH + 9, 4)),
        "cache-misses": ((EPOCH + 7, 100),),
    }
    export([replace(slow_call(), counters=counters)], path := tmp_path / "a.pftrace")
    packets = perfetto.Trace.FromString(path.read_bytes()).packet
    tracks = {
        track.name: [
            (p.timestamp - EPOCH, p.track_event.counter_value)
            for p in packets
            if p.track_event.track_uuid == track.uuid
        ]
        for track in (packet.track_descriptor for packet in packets)
        if track.HasField("counter")
    }
    assert tracks == {
        "server 4121 page-faults": [(0, 0), (5, 3), (9, 7), (61_200_001, 0)],
        "server 4121 cache-misses": [(0, 0), (7, 100), (61_200_001, 0)],
    }


def test_very_deep_and_very_wide_traces_are_written_whole(export, path):
    export([deep_call(3000), wide_call(3000)], path, other := path.with_suffix(".pftrace"))
    assert [len(list(trace.walk())) for trace in read_traces(path)] == [3000, 3001]
    assert len(perfetto_slices(other)) == 6001
