"""When every call is slow, or the decoder dies, everything is still accounted for."""

import os
import signal
from pathlib import Path

from pytest import approx

from support.live import Attached, peak_memory, started, total, unread_bytes
from support.programs import MS, build

TRIGGERS = ("--trigger", "handle", "--trigger", "impostor", "--slower-than", "1ms")


def settled(tailsnap, slow_calls):
    def balanced():
        samples = tailsnap.metrics()
        return total(samples, "captures_total", trigger="handle") >= slow_calls and samples

    return tailsnap.until(balanced)


def test_a_storm_under_a_rate_limit_has_an_exact_ledger_and_bounded_memory():
    options = (*TRIGGERS, "--traces-per-minute", "30")
    with started(build("server.c")) as server, Attached(server.ask()[1], *options) as tailsnap:
        server.ask("storm 16 1009 2")
        samples = settled(tailsnap, 16 * 1009)
        tailsnap.traces(35)
        peak = sum(map(peak_memory, [tailsnap.process.pid, *tailsnap.workers("decoding")]))
        traces = tailsnap.stop()
    print(f"peak memory {peak >> 20} MB")
    assert total(samples, "calls_total", trigger="handle") == 16 * 1009
    assert total(samples, "slow_calls_total", trigger="handle") == 16 * 1009
    assert total(samples, "captures_total", trigger="handle", outcome="exported") == 30
    assert total(samples, "captures_total", outcome="rate_limited") == 16 * 1009 - 30
    assert sorted(trace.name for trace in traces) == ["handle"] * 30 + ["impostor"] * 5
    assert peak < 250_000_000


def test_without_a_limit_a_storm_fills_its_own_queue_and_starves_no_other_trigger():
    with started(build("server.c")) as server, Attached(server.ask()[1], *TRIGGERS) as tailsnap:
        server.ask("storm 16 1009 2")
        samples = settled(tailsnap, 16 * 1009)
        tailsnap.until(lambda: tailsnap.metric("captures_total", trigger="impostor") == 5)
        assert tailsnap.metric("captures_total", trigger="impostor", outcome="exported") == 5
        assert peak_memory(tailsnap.process.pid) < 250_000_000
    assert total(samples, "slow_calls_total", trigger="handle") == 16 * 1009
    assert total(samples, "captures_total", trigger="handle") == 16 * 1009
    assert total(samples, "captures_total", outcome="queue_full") > 0


def test_killing_the_decoder_in_mid_snapshot_loses_no_root_span():
    options = ("--trigger", "handle", "--slower-than", "30ms")
    with started(build("server.c")) as server, Attached(server.ask()[1], *options) as tailsnap:
        server.ask("compute 50")
        tailsnap.traces(1)
        [decoder] = tailsnap.workers("decoding")
        os.kill(decoder, signal.SIGSTOP)
        length = int(server.ask("compute 50")[0])
        tailsnap.until(lambda: unread_bytes(decoder))
        os.kill(decoder, signal.SIGKILL)
        server.ask("compute 50")
        _, bare, after = tailsnap.written(3)
        tailsnap.until(lambda: tailsnap.metric("captures_total") == 3)
        assert tailsnap.metric("captures_total", outcome="decode_failed") == 1
        assert tailsnap.metric("decode_errors_total", reason="worker_died") == 1
    assert bare.duration == approx(length, abs=20 * MS)
    assert "died" in bare.attributes["tailsnap.decode_error"]
    assert (bare.children, bare.attributes["tailsnap.coverage"]) == ([], 0)
    assert after.find("compute")


def test_the_decoder_has_no_privileges_and_none_of_the_agents_environment(monkeypatch):
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_HEADERS", "authorization=secret")
    options = ("--trigger", "handle", "--slower-than", "30ms")
    with started(build("server.c")) as server, Attached(server.ask()[1], *options) as tailsnap:
        server.ask("compute 50")
        tailsnap.traces(1)
        [decoder] = tailsnap.workers("decoding")
        lines = Path(f"/proc/{decoder}/status").read_text().splitlines()
        status = {name: value.split() for name, _, value in (s.partition(":") for s in lines)}
        assert b"secret" not in Path(f"/proc/{decoder}/environ").read_bytes()
        assert "2147483648" in Path(f"/proc/{decoder}/limits").read_text()
    assert status["Uid"] == status["Gid"] == ["65533"] * 4
    assert int(status["CapPrm"][0], 16) == 0
    assert (status["NoNewPrivs"], status["Seccomp"]) == (["1"], ["2"])
