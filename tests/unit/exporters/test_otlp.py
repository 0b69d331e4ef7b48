import base64
import email.utils
import json
import logging
import ssl
import subprocess
import sys
import time

import pytest
import urllib3

from support.certificates import authority, server_identity
from support.otlp import attributes_of, read_traces
from support.receivers import PROTOCOLS, Answer, Receiver, Tls, eventually
from support.sample_traces import slow_call, wide_call
from tailsnap.exporters.errors import SettingsError
from tailsnap.exporters.metrics import (
    CALLS,
    CONFIG_VALID,
    EXPORT_ERRORS,
    EXPORT_QUEUE_BYTES,
    EXPORT_REJECTED_SPANS,
    LAST_EXPORT_TIMESTAMP_SECONDS,
    THRESHOLD_SECONDS,
)
from tailsnap.exporters.otlp.endpoints import resolve_endpoints

GRPC, HTTP = PROTOCOLS
OTLP = "OTEL_EXPORTER_OTLP_"
SECRET = "s3cr3t-t0ken"


def fields(trace):
    keys = "name start end attributes resource status status_message trace_id span_id parent_id"
    return [[getattr(span, key) for key in keys.split()] for span in trace.walk()]


def test_the_receiver_gets_what_the_file_gets(export, receiver, tmp_path, metrics):
    context = "00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01"
    traces = [slow_call(), slow_call("é\udcff", {"p": 2**64 - 1}, error="no", traceparent=context)]
    before = time.time()
    export(traces, path := tmp_path / "a.jsonl", to=receiver)
    assert len(receiver.traces()) == 2
    assert list(map(fields, receiver.traces())) == list(map(fields, read_traces(path)))
    assert metrics.value(LAST_EXPORT_TIMESTAMP_SECONDS) >= before


def test_a_link_is_on_the_root_of_a_trace_of_its_own(export, receiver, tmp_path):
    trace_id, span_id = "4bf92f3577b34da6a3ce929d0e0e4736", "00f067aa0ba902b7"
    export([slow_call(link=f"00-{trace_id}-{span_id}-00")], tmp_path / "a.jsonl", to=receiver)
    for [root] in (receiver.traces(), read_traces(tmp_path / "a.jsonl")):
        assert [span.links for span in root.walk()] == [[(trace_id, span_id)], [], [], [], []]
        assert root.trace_id != trace_id
        assert not root.parent_id


def test_requests_stay_within_512_spans_and_4_mib(export, receiver, outcomes):
    export([wide_call(1300), wide_call(400, {"text": "\U0001f40c" * 4000})], to=receiver)
    assert [len(trace.children) for trace in receiver.traces()] == [1300, 400]
    for request in receiver.sent():
        assert len(request.json["resourceSpans"][0]["scopeSpans"][0]["spans"]) <= 512
        assert request.size < 4 << 20
    assert outcomes() == {"exported": 2}


def test_counters_and_the_histogram_are_pushed_with_the_final_ledger(export, receiver, metrics):
    metrics.add(CALLS, 1009, trigger="t")
    metrics.add_durations("t", [3, *[0] * 25, 4], 200_000_000_000)
    export([slow_call()] * 7, to=receiver)
    pushed = receiver.metrics()
    assert pushed["tailsnap_calls_total"]["t",]["asInt"] == "1009"
    assert pushed["tailsnap_captures_total"]["exported", "t"]["asInt"] == "7"
    histogram = pushed["tailsnap_call_duration_seconds"]["t",]
    assert (histogram["count"], histogram["sum"], "min" in histogram) == ("7", 200, False)
    assert (histogram["explicitBounds"][0], len(histogram["bucketCounts"])) == (1e-6, 27)
    resource = receiver.sent("metrics")[0].json["resourceMetrics"][0]["resource"]
    assert attributes_of(resource)["service.name"] == "tailsnap"


def test_gauges_are_pushed_under_the_nodes_name(export, receiver, metrics, monkeypatch):
    monkeypatch.setenv("NODE_NAME", "node-7")
    metrics.set(THRESHOLD_SECONDS, 0.25, trigger="t")
    metrics.set(CONFIG_VALID, False)
    export([], to=receiver, daemon=True)
    assert receiver.metrics()["tailsnap_threshold_seconds"]["t",]["asDouble"] == 0.25
    assert receiver.metrics()["tailsnap_config_valid"][()]["asDouble"] == 0
    resource = attributes_of(receiver.sent("metrics")[0].json["resourceMetrics"][0]["resource"])
    for key in ("service.instance.id", "host.name", "k8s.node.name"):
        assert resource[key] == "node-7"


def test_every_span_is_flagged_as_sampled(export, receiver, tmp_path):
    context = "00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01"
    export([slow_call(traceparent=context)], path := tmp_path / "a.jsonl", to=receiver)
    for request in (receiver.sent()[0].json, json.loads(path.read_text())):
        spans = request["resourceSpans"][0]["scopeSpans"][0]["spans"]
        assert [span["flags"] for span in spans] == [0x301, 0x101, 0x101, 0x101, 0x101]


def test_the_histogram_points_at_the_latest_trace_in_a_bucket(export, receiver, metrics):
    metrics.add_durations("t", [0] * 27, 0)
    export([slow_call()] * 2, to=receiver)
    [exemplar] = receiver.metrics()["tailsnap_call_duration_seconds"]["t",]["exemplars"]
    latest = receiver.traces()[-1]
    assert tuple(base64.b64decode(exemplar[key]).hex() for key in ("traceId", "spanId")) == (
        latest.trace_id,
        latest.span_id,
    )
    assert exemplar["asDouble"] == latest.duration / 1e9


@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_a_back_end_without_metrics_causes_no_noise(
    outputs, protocol, metrics, caplog, capfd, monkeypatch
):
    monkeypatch.setenv("OTEL_METRIC_EXPORT_INTERVAL", "100")
    caplog.set_level(logging.INFO)
    with Receiver(protocol, takes_metrics=False) as receiver, outputs(to=receiver):
        eventually(lambda: len(receiver.sent("metrics")) >= 2)
    assert (caplog.text, capfd.readouterr().err, metrics.value(EXPORT_ERRORS)) == ("", "", 0)


RETRIED = [(HTTP, Answer(http=status)) for status in (429, 502, 503, 504)] + [
    (GRPC, Answer(grpc=code))
    for code in [
        "CANCELLED",
        "DEADLINE_EXCEEDED",
        "ABORTED",
        "OUT_OF_RANGE",
        "UNAVAILABLE",
        "DATA_LOSS",
    ]
]
FINAL = [(HTTP, Answer(http=status)) for status in (302, 307, 400, 401, 404, 413, 500)] + [
    (HTTP, Answer(page=b"<html>")),
    (GRPC, Answer(grpc="INTERNAL", retry_after=0.1)),
    *(
        (GRPC, Answer(grpc=code))
        for code in ["RESOURCE_EXHAUSTED", "INVALID_ARGUMENT", "UNAUTHENTICATED", "UNIMPLEMENTED"]
    ),
]


@pytest.mark.parametrize(("protocol", "answer"), RETRIED)
def test_retryable_answers_are_retried(export, outcomes, protocol, answer):
    with Receiver(protocol) as receiver:
        receiver.answers = [answer]
        export([slow_call()], to=receiver)
    first, second = receiver.sent()
    assert (first.json, outcomes()) == (second.json, {"exported": 1})


@pytest.mark.parametrize(("protocol", "answer"), FINAL)
def test_other_answers_are_final_and_spare_the_next_trace(export, outcomes, protocol, answer):
    with Receiver(protocol) as receiver:
        receiver.answers = [answer]
        export([slow_call("refused"), slow_call("taken")], to=receiver)
    assert (len(receiver.sent()), [trace.name for trace in receiver.traces()]) == (2, ["taken"])
    assert outcomes() == {"export_failed": 1, "exported": 1}


def test_the_receivers_delay_is_kept_even_at_exit(export, receiver, outcomes):
    receiver.answers = [Answer(429, "RESOURCE_EXHAUSTED", retry_after=1)]
    export([slow_call()], to=receiver)
    first, second = receiver.sent()
    assert second.time - first.time >= 1
    assert outcomes() == {"exported": 1}


def test_retry_after_may_be_a_date(export):
    then = int(time.time()) + 2
    with Receiver(HTTP) as receiver:
        receiver.answers = [Answer(503, retry_after=email.utils.formatdate(then, usegmt=True))]
        export([slow_call()], to=receiver)
    assert receiver.sent()[1].time >= then


def test_partial_success_is_counted_and_never_retried(export, receiver, outcomes, metrics, caplog):
    receiver.answers = [Answer(rejected=2, message="too old"), Answer(message="mind the quota")]
    export([slow_call()] * 2, to=receiver)
    assert (len(receiver.sent()), metrics.value(EXPORT_REJECTED_SPANS)) == (2, 2)
    assert outcomes() == {"partially_exported": 1, "exported": 1}
    assert "too old; refused 2 of 5 spans" in caplog.text
    assert "mind the quota" in caplog.text


def test_an_outage_loses_nothing_and_warns_once(outputs, receiver, outcomes, metrics, caplog):
    receiver.stop()
    with outputs(to=receiver) as opened:
        for number in range(13):
            opened.submit(slow_call(f"call{number}"), "t")
        eventually(lambda: metrics.value(EXPORT_ERRORS, reason="unavailable") >= 3)
        assert (outcomes(), metrics.value(EXPORT_QUEUE_BYTES) > 0) == ({}, True)
        receiver.start()
        eventually(lambda: outcomes() == {"exported": 13})
    assert [trace.name for trace in receiver.traces()] == [f"call{n}" for n in range(13)]
    assert metrics.value(EXPORT_QUEUE_BYTES) == 0
    assert caplog.text.count("Connection refused") == 1


def test_a_full_queue_keeps_its_bound_and_room_for_a_quiet_trigger(outputs, outcomes, metrics):
    with Receiver(HTTP, up=False) as receiver, outputs(to=receiver, queue_size=20_000) as opened:
        for trigger in ["storm"] * 100 + ["quiet"] * 3 + ["storm"] * 111:
            opened.submit(slow_call(trigger), trigger)
            assert metrics.value(EXPORT_QUEUE_BYTES) <= 20_000
        receiver.start()
        eventually(lambda: not metrics.value(EXPORT_QUEUE_BYTES))
    sent = sum(trace.name == "storm" for trace in receiver.traces())
    assert outcomes("quiet") == {"exported": 3}
    assert outcomes("storm") == {"exported": sent, "queue_full": 211 - sent}


@pytest.mark.usefixtures("impatient")
def test_a_hanging_receiver_holds_up_neither_the_file_nor_the_exit(
    outputs, receiver, tmp_path, outcomes, monkeypatch, caplog
):
    monkeypatch.setenv(OTLP + "TIMEOUT", "999000000")
    receiver.default = Answer(hang=True)
    with outputs(path := tmp_path / "a.jsonl", to=receiver) as opened:
        for _ in range(7):
            opened.submit(slow_call(), "t")
        eventually(lambda: receiver.sent() and len(read_traces(path)) == 7)
        time.sleep(1)
    receiver.stop()
    assert (outcomes(), opened.lost) == ({"export_failed": 7}, 7)
    assert "no answer after" in caplog.text
    assert "7 traces did not reach every output" in caplog.text


def test_a_request_that_hangs_times_out_and_is_sent_again(outputs, receiver, outcomes, monkeypatch):
    monkeypatch.setenv(OTLP + "TIMEOUT", "700")
    receiver.answers = [Answer(hang=True)]
    with outputs(to=receiver) as opened:
        opened.submit(slow_call(), "t")
        assert eventually(outcomes) == {"exported": 1}


@pytest.mark.usefixtures("impatient")
def test_a_lossless_source_does_not_wait_for_a_dead_receiver(export, outcomes):
    with Receiver(HTTP, up=False) as receiver:
        export([slow_call()] * 5, to=receiver, lossless=True, queue_size=1)
    assert outcomes() == {"export_failed": 1, "queue_full": 4}


def test_the_variables_alone_are_enough(export, receiver, monkeypatch):
    values = {"ENDPOINT": receiver.url, "PROTOCOL": receiver.protocol, "COMPRESSION": "gzip"}
    for name, value in {**values, "HEADERS": "Authorization=Bearer%20abc, x-org = 7"}.items():
        monkeypatch.setenv(OTLP + name, value)
    export([slow_call()])
    assert [request.signal for request in receiver.requests] == ["traces", "metrics"]
    for request in receiver.requests:
        assert (request.headers["authorization"], request.headers["x-org"]) == ("Bearer abc", "7")
        assert receiver.protocol == GRPC or request.headers["content-encoding"] == "gzip"


@pytest.mark.parametrize(
    ("flag", "variables", "traces", "metrics"),
    [
        (None, {}, None, None),
        (None, {"PROTOCOL": "http/json", "HEADERS": "bad"}, None, None),
        ("http://h:4318", {}, "http://h:4318/v1/traces", "http://h:4318/v1/metrics"),
        ("http://h/a/v1/traces", {}, "http://h/a/v1/traces", "http://h/a/v1/metrics"),
        ("HTTP://[::1]:4317/", {}, "http://[::1]:4317", "http://[::1]:4317"),
        ("h:4317", {}, "https://h:4317", "https://h:4317"),
        ("h:4317", {"INSECURE": "TRUE"}, "http://h:4317", "http://h:4317"),
        ("http://h", {"PROTOCOL": "grpc"}, "http://h:80", "http://h:80"),
        ("http://h", {"TRACES_ENDPOINT": "http://x"}, "http://h/v1/traces", "http://h/v1/metrics"),
        (None, {"TRACES_ENDPOINT": "http://h/own"}, "http://h/own", None),
        (None, {"ENDPOINT": "http://h", "OTEL_SDK_DISABLED": "true"}, None, None),
        ("http://h", {"OTEL_METRICS_EXPORTER": "none"}, "http://h/v1/traces", None),
    ],
)
def test_endpoints_resolve(monkeypatch, flag, variables, traces, metrics):
    for name, value in variables.items():
        monkeypatch.setenv(name if name.startswith("OTEL_") else OTLP + name, value)
    assert [each and each.url for each in resolve_endpoints(flag, None)] == [traces, metrics]


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("ENDPOINT", f"ftp://user:{SECRET}@h"),
        ("ENDPOINT", f"http://user:{SECRET}@h:99999"),
        ("ENDPOINT", "http://[h"),
        ("ENDPOINT", "http://a..b"),
        ("HEADERS", f"Authorization: Bearer {SECRET}"),
        ("HEADERS", f"key={SECRET}%0Aevil"),
        ("CERTIFICATE", "/absent.pem"),
        ("CERTIFICATE", __file__),
        ("CLIENT_KEY", "/absent.pem"),
    ],
)
def test_a_bad_variable_is_named_without_its_secret(monkeypatch, name, value):
    monkeypatch.setenv(OTLP + "ENDPOINT", "https://h")
    monkeypatch.setenv(OTLP + name, value)
    with pytest.raises(SettingsError, match=OTLP + name) as failure:
        resolve_endpoints(None, None)
    assert SECRET not in str(failure.value)


@pytest.mark.parametrize(
    ("name", "value"),
    [
        (OTLP + "PROTOCOL", "http/json"),
        (OTLP + "TRACES_PROTOCOL", "thrift"),
        (OTLP + "COMPRESSION", "zstd"),
        (OTLP + "TRACES_COMPRESSION", "zstd"),
        (OTLP + "INSECURE", "yes"),
        (OTLP + "METRICS_TEMPORALITY_PREFERENCE", "Delta"),
        (OTLP + "METRICS_DEFAULT_HISTOGRAM_AGGREGATION", "base2_exponential_bucket_histogram"),
        ("OTEL_METRICS_EXPORTER", "prometheus"),
        ("OTEL_SDK_DISABLED", "1"),
    ],
)
def test_an_unknown_value_gets_one_warning_and_counts_as_unset(monkeypatch, caplog, name, value):
    monkeypatch.setattr("tailsnap.exporters.otlp.endpoints._warned", set())
    monkeypatch.setenv(OTLP + "ENDPOINT", "h:4317")
    if name == OTLP + "TRACES_COMPRESSION":
        monkeypatch.setenv(OTLP + "COMPRESSION", "GZIP")
    unset = resolve_endpoints(None, None)
    monkeypatch.setenv(name, value)
    assert resolve_endpoints(None, None) == unset
    [warning] = caplog.messages
    assert warning.startswith(f'ignoring {name}="{value}"')


def test_an_unknown_protocol_in_tailsnaps_own_settings_is_refused():
    with pytest.raises(SettingsError, match="http/json"):
        resolve_endpoints("http://h", "http/json")


def test_credentials_stay_out_of_the_log_when_the_receiver_quotes_them(
    export, receiver, monkeypatch, caplog
):
    caplog.set_level(logging.DEBUG)
    monkeypatch.setenv(OTLP + "HEADERS", f"x-key=Bearer {SECRET}")
    quoted = f"bad token {SECRET} or hunter22 in dXNlcjpodW50ZXIyMg==\x1b[2J"
    receiver.answers = [Answer(401, "UNAUTHENTICATED", quoted)]
    url = receiver.url.replace("//", "//user:hunter22@") + "?key=swordfish"
    export([slow_call()], to=receiver, otlp_endpoint=url)
    assert receiver.sent()[0].headers["authorization"] == "Basic dXNlcjpodW50ZXIyMg=="
    assert r"bad token [redacted] or [redacted] in [redacted]\x1b[2J" in caplog.text
    assert not any(secret in caplog.text for secret in (SECRET, "hunter22", "swordfish"))


@pytest.fixture(scope="module")
def identities(tmp_path_factory):
    def make(name):
        base = tmp_path_factory.mktemp("tls")
        command = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 2"
        names = ["-subj", f"/CN={name}", "-addext", "subjectAltName=IP:127.0.0.1"]
        files = ["-out", base / "cert", "-keyout", base / "key"]
        subprocess.run([*command.split(), *names, *files], check=True, capture_output=True)
        return base / "cert", base / "key"

    return make("server"), make("client")


@pytest.mark.parametrize("protocol", PROTOCOLS)
@pytest.mark.parametrize("mutual", [False, True])
def test_tls_works(export, identities, protocol, mutual, monkeypatch):
    server, client = identities
    monkeypatch.setenv(OTLP + "CERTIFICATE", str(server[0]))
    if mutual:
        monkeypatch.setenv(OTLP + "CLIENT_CERTIFICATE", str(client[0]))
        monkeypatch.setenv(OTLP + "CLIENT_KEY", str(client[1]))
    with Receiver(protocol, tls=Tls(*server, client[0] if mutual else None)) as receiver:
        export([slow_call()], to=receiver)
    assert [request.signal for request in receiver.requests] == ["traces", "metrics"]


@pytest.mark.usefixtures("impatient")
@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_an_untrusted_receiver_gets_nothing(outputs, identities, protocol, caplog):
    with Receiver(protocol, tls=Tls(*identities[0])) as receiver, outputs(to=receiver) as opened:
        opened.submit(slow_call(), "t")
        eventually(lambda: "CERTIFICATE_VERIFY_FAILED" in caplog.text)
    assert receiver.requests == []


@pytest.mark.usefixtures("impatient")
@pytest.mark.parametrize("protocol", PROTOCOLS)
@pytest.mark.parametrize("wrong", [None, "ca", "address"])
def test_a_private_ca_needs_no_key_usage(outputs, protocol, wrong, tmp_path, monkeypatch, caplog):
    def as_on_python_3_13(**options):
        return urllib3.util.create_urllib3_context(**options, verify_flags=ssl.VERIFY_X509_STRICT)

    monkeypatch.setattr("urllib3.connection.create_urllib3_context", as_on_python_3_13)
    ca = authority(tmp_path, "ca")
    issuer = authority(tmp_path, "other") if wrong == "ca" else ca
    tls = server_identity(tmp_path, issuer, "127.0.0.2" if wrong == "address" else "127.0.0.1")
    monkeypatch.setenv(OTLP + "CERTIFICATE", str(ca.certificate))
    with Receiver(protocol, tls=tls) as receiver, outputs(to=receiver) as opened:
        opened.submit(slow_call(), "t")
        eventually(lambda: receiver.sent() or "will keep trying" in caplog.text)
    assert len(receiver.traces()) == (0 if wrong else 1)


def test_grpc_is_not_loaded_for_http():
    with Receiver(HTTP) as receiver:
        script = f"""
import sys
from tailsnap.exporters.outputs import ExportSettings, Metrics, Outputs
with Outputs(ExportSettings(otlp_endpoint={receiver.url!r}), Metrics()):
    print("grpc" in sys.modules)
"""
        assert subprocess.check_output([sys.executable, "-c", script]) == b"False\n"


def test_grpcs_own_messages_stay_off_the_terminal_and_out_of_the_environment(identities):
    with Receiver(GRPC, tls=Tls(*identities[0])) as receiver:
        script = f"""
import logging, os, time
from tailsnap.exporters.metrics import EXPORT_ERRORS
from tailsnap.exporters.model import Span, Trace
from tailsnap.exporters.outputs import ExportSettings, Metrics, Outputs
logging.disable()
before = dict(os.environ)
with Outputs(ExportSettings((), {receiver.url!r}, "grpc"), metrics := Metrics()) as outputs:
    outputs.submit(Trace((Span("f", 1, 2, -1),)), None)
    while metrics.value(EXPORT_ERRORS) < 2:
        time.sleep(0.01)
    os._exit(os.environ != before)
"""
        run = subprocess.run([sys.executable, "-c", script], capture_output=True)
    assert (run.returncode, run.stderr) == (0, b"")
