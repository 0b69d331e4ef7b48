"""A Go server: calls belong to goroutines, which move between threads and stacks."""

import urllib.request
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from statistics import median

import pytest
from pytest import approx

from support.live import Attached, started
from support.programs import MS, build

OPTIONS = ("--trigger", "main.serve", "--slower-than", "250ms", "--attribute", "id=arg0")


def get(address, id, kind):
    with urllib.request.urlopen(f"http://{address}/?id={id}&kind={kind}", timeout=60) as response:
        return int(response.read())


@pytest.mark.parametrize("flags", [(), ("-ldflags=-s -w",)], ids=["symbols", "stripped"])
def test_all_200_slow_handler_calls_are_reported_and_no_fast_one(flags):
    kinds = ["slow" if id % 5 == 0 else "fast" for id in range(1000)]
    with started("nice", "-n", "-10", build("web.go", *flags)) as server:
        [address] = server.ask()
        with Attached(server.pid, *OPTIONS) as tailsnap, ThreadPoolExecutor(24) as clients:
            lengths = list(clients.map(get, [address] * 1000, range(1000), kinds))
            assert tailsnap.metric("calls_total") == 1000
            traces = tailsnap.stop()
        assert get(address, 0, "fast") >= 0
    assert sorted(trace.attributes["id"] for trace in traces) == list(range(0, 1000, 5))
    for trace in traces:
        assert 305 * MS <= trace.duration <= lengths[trace.attributes["id"]]
        assert trace.time_in("main.await") >= 295 * MS, str(trace)
        assert not trace.find("main.bystander")
    assert median(t.time_in("main.await", "[blocked]") for t in traces) == approx(300 * MS, rel=0.1)
    assert median(trace.time_in("main.crunch") for trace in traces) > 3 * MS
    assert sum(t.time_in("[decode error]") for t in traces) < sum(t.duration for t in traces) / 100


def test_a_panic_unwinds_and_a_parked_call_is_reported_hung_and_then_exited():
    options = (*OPTIONS, "--still-running-after", "2s")
    with started(build("web.go")) as server, ThreadPoolExecutor(1) as client:
        [address] = server.ask()
        with Attached(server.pid, *options) as tailsnap:
            with suppress(ConnectionError):
                get(address, 1, "panic")
            client.submit(get, address, 2, "hang")
            panicked, hung = tailsnap.traces(2)
            server.kill()
            *_, exited = tailsnap.written(3)
    outcomes = [trace.attributes["tailsnap.outcome"] for trace in (panicked, hung, exited)]
    assert outcomes == ["unwound", "still_running", "exited"]
    assert panicked.time_in("main.await") == approx(panicked.duration, rel=0.25)
    assert hung.attributes["id"] == 2
    assert hung.time_in("main.await", "[blocked]") == approx(hung.duration, rel=0.1), str(hung)


def test_a_goroutine_that_exits_ends_its_call():
    with started(build("web.go")) as server:
        [address] = server.ask()
        with Attached(server.pid, *OPTIONS) as tailsnap:
            with suppress(ConnectionError):
                get(address, 1, "goexit")
            length = get(address, 2, "slow")
            exited, returned = tailsnap.traces(2)
    assert exited.attributes["tailsnap.outcome"] == "exited"
    assert exited.time_in("main.await") >= 295 * MS
    assert 305 * MS <= returned.duration <= length
