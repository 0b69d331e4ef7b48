"""Requests timed at the socket, in every kind of server. It needs an idle machine."""

import socket
import time

import pytest

from support.http_servers import burns, check_under_load, load, serving, watching
from support.programs import MS

SERVERS = [
    *("nginx", "nginx+tls", "gunicorn", "gunicorn-sync", "uvicorn", "uvicorn+tls"),
    *("node", "node+tls", "java", "pool"),
]


@pytest.mark.parametrize("name", SERVERS)
def test_every_slow_request_is_reported_with_its_wait_for_a_service(name, tmp_path):
    check_under_load(name, tmp_path, judged=max)


def test_requests_stalls_and_a_function_are_timed_at_once(tmp_path):
    others = ["--trigger=auto:request", "--trigger=auto:stall", "--trigger=libc:getppid"]
    with serving("uvicorn", tmp_path) as server, watching(server, *others) as tailsnap:
        load(server, ["burn"], rounds=3)
        traces = tailsnap.stop()
    for trigger in ("auto:request", "auto:stall"):
        own = [trace for trace in traces if trace.attributes["tailsnap.trigger"] == trigger]
        assert 1 <= sum(map(burns, own)) <= 3


@pytest.mark.parametrize("name", ["nginx", "gunicorn-sync"])
def test_a_request_that_hangs_is_reported_while_it_does(name, tmp_path):
    hangs = ("--still-running-after", "100ms")
    with (
        serving(name, tmp_path) as server,
        watching(server, *hangs) as tailsnap,
        socket.create_connection(("127.0.0.1", server.port)) as connection,
    ):
        connection.sendall(b"POST /downstream/1 HTTP/1.1\r\nHost: test\r\n")
        [trace] = tailsnap.traces(1)
    assert trace.attributes["tailsnap.outcome"] == "still_running"
    assert trace.attributes["url.path"] == "/downstream/1"
    assert trace.time_in("[blocked]") > 50 * MS, str(trace)


def test_what_cannot_be_timed_is_counted_and_is_never_a_slow_request(tmp_path):
    sessions = [
        [b"\x17\x03\x03\x00\x01x"] * 5,  # the server answers anything
        [b"GET hello\r\n"] * 2,
        [b"CONNECT test:1 HTTP/1.1\r\n\r\n", b"tunnelled"],
        [b"GET /ring/ HTTP/1.1\r\n\r\n"],
    ]
    with (
        serving("pool", tmp_path) as server,
        watching(server, "--slower-than=400ms") as tailsnap,
    ):
        for messages in sessions:
            with socket.create_connection(("127.0.0.1", server.port)) as connection:
                for message in messages:
                    connection.sendall(message)
                    assert connection.recv(100)
                    time.sleep(1 / len(messages))
        tailsnap.until(lambda: tailsnap.metric("untimed_connections_total") >= 3)
        for reason in ("tls", "other_protocol", "io_uring"):
            assert tailsnap.metric("untimed_connections_total", reason=reason) == 1
        assert not tailsnap.stop()
