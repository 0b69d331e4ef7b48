"""Debian's Redis: stripped, and without frame pointers."""

import subprocess

import pytest
from pytest import approx

from support.live import Attached, started
from support.programs import MS
from support.receivers import eventually

OPTIONS = ("--trigger", "call", "--slower-than", "30ms")


@pytest.fixture(scope="module")
def redis(tmp_path_factory):
    directory = tmp_path_factory.mktemp("redis")
    path = directory / "socket"
    settings = ("--port", 0, "--unixsocket", path, "--save", "", "--enable-debug-command", "yes")
    with started("redis-server", *settings, "--dir", directory, "--logfile", "log") as server:
        eventually(path.exists)
        server.socket = path
        server.cli = lambda *words: subprocess.check_output(["redis-cli", "-s", path, *words])
        yield server


def test_under_load_keys_and_debug_sleep_are_explained(redis):
    redis.cli("debug", "populate", "1000000")
    load = ("redis-benchmark", "-s", redis.socket, "-t", "get,set", "-c", 4, "-n", 2_000_000)
    with Attached(redis.pid, *OPTIONS) as tailsnap, started(*load, stdout=subprocess.DEVNULL):
        tailsnap.until(lambda: tailsnap.metric("calls_total") > 1000)
        assert redis.cli("keys", "*").count(b"\n") >= 1_000_000
        redis.cli("debug", "sleep", "0.2")
        traces = tailsnap.stop()
    [keys] = (trace for trace in traces if trace.find("keysCommand"))
    assert keys.time_in("keysCommand") == approx(keys.duration, rel=0.1), str(keys)
    [sleep] = (trace for trace in traces if trace.find("debugCommand"))
    assert sleep.time_in("debugCommand", "[blocked]") == approx(200 * MS, rel=0.1), str(sleep)
    assert "processCommand" in sleep.attributes["code.stacktrace"]


def test_a_script_that_calls_back_100000_times_is_one_trace_within_the_span_limit(redis):
    script = (
        "for i = 1, 100000 do redis.call('incr', 'counter') end return redis.call('get', 'counter')"
    )
    with Attached(redis.pid, *OPTIONS) as tailsnap:
        assert redis.cli("eval", script, "0") == b"100000\n"
        assert tailsnap.metric("calls_total") == 1
        [trace] = tailsnap.stop()
    assert len(list(trace.walk())) <= 200
    assert trace.time_in("evalGenericCommand") == approx(trace.duration, rel=0.1), str(trace)
    assert trace.find("evalGenericCommand", "call")


def test_with_no_trigger_slow_commands_are_named_and_a_blocked_client_is_not_slow(redis):
    load = ("redis-benchmark", "-s", redis.socket, "-t", "get", "-c", 2, "-n", 2_000_000)
    with (
        Attached(redis.pid, "--slower-than", "150ms") as tailsnap,
        started(*load, stdout=subprocess.DEVNULL),
    ):
        tailsnap.until(lambda: tailsnap.metric("calls_total") > 1000)
        redis.cli("blpop", "nothing", "0.3")
        redis.cli("debug", "sleep", "0.2")
        traces = tailsnap.stop()
    [sleep] = (trace for trace in traces if trace.name != "GET")  # a GET may be preempted
    assert sleep.name == sleep.attributes["db.operation.name"] == "DEBUG"
    assert sleep.time_in("debugCommand", "[blocked]") > 190 * MS, str(sleep)
