import shutil
import socket
import subprocess
import urllib.error

import pytest
from prometheus_client.parser import text_string_to_metric_families

from support.backends import fetch
from support.programs import ROOT, require
from tailsnap.exporters import metrics as catalogue
from tailsnap.exporters.address import parse_address
from tailsnap.exporters.errors import SettingsError
from tailsnap.exporters.health import MAX_CONNECTIONS, HealthServer
from tailsnap.exporters.metrics import CALLS, CAPTURES, CATALOGUE, RING_BYTES, SLOW_CALLS


@pytest.fixture
def server(metrics):
    with HealthServer("127.0.0.1:0", metrics, lambda: True, lambda: False) as server:
        yield server


def get(server, path):
    return fetch(f"http://127.0.0.1:{server.port}{path}")


def scrape(server):
    families = text_string_to_metric_families(get(server, "/metrics").decode())
    samples = (sample for family in families for sample in family.samples)
    return {(s.name, *(v for _, v in sorted(s.labels.items()))): s.value for s in samples}


@pytest.mark.parametrize(("path", "status"), [("/readyz", 503), ("/other", 404)])
def test_probes_answer_by_their_own_checks(server, path, status):
    assert get(server, "/healthz?verbose") == b"ok\n"
    with pytest.raises(urllib.error.HTTPError) as failure:
        get(server, path)
    assert failure.value.code == status


def test_a_scrape_reads_fresh_counts_even_when_another_source_is_broken(server, metrics):
    metrics.before_collect(lambda: 1 / 0)
    metrics.before_collect(lambda: metrics.add(CALLS, 1009, trigger="t"))
    assert scrape(server)["tailsnap_calls_total", "t"] == 1009


def test_the_histogram_is_cumulative_and_in_seconds(server, metrics):
    counts = [0] * 27
    counts[0], counts[10], counts[26] = 5, 2, 1
    metrics.add_durations("t", counts, 40_000_000_000)
    metrics.add_durations("t", counts, 40_000_000_000)
    samples = scrape(server)
    buckets = [
        samples["tailsnap_call_duration_seconds_bucket", bound, "t"]
        for bound in ("1e-06", "0.000512", "0.001024", "33.554432", "+Inf")
    ]
    assert buckets == [10, 10, 14, 14, 16]
    assert samples["tailsnap_call_duration_seconds_sum", "t"] == 80


def test_failure_outcomes_are_visible_at_zero_before_they_happen(server, metrics):
    metrics.add(SLOW_CALLS, 0, trigger="t")
    assert scrape(server)["tailsnap_captures_total", "export_failed", "t"] == 0


def test_a_forgotten_trigger_leaves_no_series(metrics):
    metrics.add(CALLS, 3, trigger="gone")
    metrics.add(CALLS, 4, trigger="kept")
    metrics.set(RING_BYTES, 5)
    metrics.add(CAPTURES, trigger="gone", outcome="exported")
    metrics.forget("gone")
    assert [metrics.value(each) for each in (CALLS, CAPTURES, RING_BYTES)] == [4, 0, 5]


def test_promtool_accepts_every_metric_with_awkward_labels(server, metrics):
    require(shutil.which("promtool"), "promtool")
    awkward = 'a"b\\c\n\x1b[0m\udcff' + "é" * 5000
    for metric in CATALOGUE:
        if metric is catalogue.CALL_DURATION_SECONDS:
            metrics.add_durations(awkward, [1] * 27, 1)
        else:
            metrics.add(metric, 1, **dict.fromkeys(metric.labels, awkward))
    text = get(server, "/metrics")
    assert b"\x1b" not in text
    assert all(f"# TYPE {metric.name} ".encode() in text for metric in CATALOGUE)
    subprocess.run(["promtool", "check", "metrics"], input=text, check=True)


def test_every_metric_is_documented():
    page = (ROOT / "docs/metrics.md").read_text()
    assert [metric.name for metric in CATALOGUE if f"`{metric.name}`" not in page] == []


def test_idle_connections_do_not_fail_the_liveness_probe(server):
    idle = [
        socket.create_connection(("127.0.0.1", server.port)) for _ in range(MAX_CONNECTIONS * 2)
    ]
    try:
        assert get(server, "/healthz") == b"ok\n"
    finally:
        for connection in idle:
            connection.close()


def test_a_port_in_use_is_a_clear_error(server, metrics):
    second = HealthServer(f"127.0.0.1:{server.port}", metrics, bool, bool)
    with pytest.raises(SettingsError, match="already in use"), second:
        pass


@pytest.mark.parametrize(
    ("text", "parsed"),
    [(":9464", ("", 9464)), ("[::1]:80", ("::1", 80)), (" localhost:1 ", ("localhost", 1))],
)
def test_addresses_are_read(text, parsed):
    assert parse_address(text) == parsed


@pytest.mark.parametrize("text", ["9464", "host", "host:", "::1:80", "http://h:1", "h:65536", ""])
def test_other_addresses_are_refused(text):
    with pytest.raises(SettingsError, match="HOST:PORT"):
        parse_address(text)
