"""Requests timed at the socket, against what their clients measured. tests/e2e has more servers."""

import os
import signal
import socket
import time
from contextlib import closing
from pathlib import Path

import pytest

from support.http_servers import (
    DOWNSTREAM,
    LARGE,
    by_path,
    check_under_load,
    get,
    serving,
    waited_for,
    watching,
)
from support.live import PATIENCE
from support.programs import MS

PAUSE = 0.15
TRACE_ID, SPAN_ID = "ab" * 16, "cd" * 8


@pytest.mark.parametrize("name", ["nginx+tls", "uvicorn"])
def test_every_slow_request_is_reported_with_its_wait_for_a_service(name, tmp_path):
    check_under_load(name, tmp_path)


def _head(path, *headers, method="GET"):
    return "\r\n".join([f"{method} {path} HTTP/1.1", "Host: test", *headers, "", ""]).encode()


def _connect(server, port=None):
    connection = socket.create_connection(("127.0.0.1", port or server.port), PATIENCE)
    connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return connection


def _read(connection, ending=b"\r\n\r\nok", times=1):
    received = b""
    while received.count(ending) < times:
        received += (more := connection.recv(65536))
        assert more, received


def _workers(server):
    children = Path(f"/proc/{server.pid}/task/{server.pid}/children").read_text()
    return [int(pid) for pid in children.split()]


def _keep_alive(connection):
    get(connection, "/downstream/old")
    time.sleep(PAUSE)
    get(connection, "/downstream/head", "HEAD")
    get(connection, "/downstream/chunked")
    get(connection, "/downstream/upload", "POST", body=iter([b"GET /body HTTP/1.1\r\n\r\n"] * 3))
    time.sleep(PAUSE)
    get(connection, "/downstream/last")


def _pipeline(server):
    with _connect(server) as connection:
        post = _head("/downstream/first", "Content-Length: 6", method="POST") + b"GET /x"
        connection.sendall(post + _head("/fast/behind") + _head("/downstream/third"))
        _read(connection, times=3)


def _split_head(server):
    parent = f"TraceParent: 00-{TRACE_ID}-{SPAN_ID}-01"
    head = _head("/downstream/split", "Cookie: " + "c" * 6000, parent)
    with _connect(server) as connection:
        for piece in (head[:2], head[2:12], head[12:-64], head[-64:-20], head[-20:-1], head[-1:]):
            connection.sendall(piece)
            time.sleep(0.005)
        _read(connection)


def _read_slowly(server):
    (server.home / "large").write_bytes(bytes(LARGE))
    with closing(server.connect()) as connection:
        connection.request("GET", "/large")
        reply = connection.getresponse()
        time.sleep(PAUSE)
        assert len(reply.read()) == LARGE


def _websocket(server):
    with _connect(server) as connection:
        connection.sendall(_head("/downstream/websocket", "Upgrade: websocket"))
        _read(connection, b"\r\n\r\n")
        time.sleep(4 * PAUSE)
        connection.sendall(b"GET /frame HTTP/1.1\r\n")
        _read(connection, b"\n")


def _while_stopped(server):
    with socket.socket(socket.AF_UNIX) as local:
        for pid in _workers(server):
            os.kill(pid, signal.SIGSTOP)
        local.connect(str(server.home / "socket"))
        with _connect(server) as remote:
            local.sendall(_head("/fast/unix"))
            remote.sendall(_head("/fast/queued"))
            time.sleep(PAUSE)
            for pid in _workers(server):
                os.kill(pid, signal.SIGCONT)
            _read(local)
            _read(remote)


def test_nginx_in_every_way_that_http_allows(tmp_path):
    with serving("nginx", tmp_path) as server, closing(server.connect()) as old:
        get(old, "/fast/before")
        with watching(server) as tailsnap:
            _keep_alive(old)
            for way in (_pipeline, _split_head, _read_slowly, _websocket, _while_stopped):
                way(server)
            with _connect(server) as connection:
                connection.sendall(_head("/downstream/forever"))
                time.sleep(PAUSE)
            for _ in range(2):
                with _connect(server, server.spare_port) as connection:
                    connection.sendall(b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n")
                    assert connection.recv(100)
            tailsnap.until(lambda: tailsnap.metric("untimed_connections_total") == 2)
            assert tailsnap.metric("untimed_connections_total", reason="http2") == 2
            with _connect(server) as connection:
                connection.sendall(_head("/downstream/forever/killed"))
                tailsnap.until(lambda: tailsnap.metric("calls_total") == 15)
                time.sleep(PAUSE)
                for pid in _workers(server):
                    os.kill(pid, signal.SIGKILL)
                tailsnap.traces(14)
            tailsnap.until(lambda: tailsnap.metric("pending_captures") == 0)
            traces = by_path(tailsnap.stop())
            assert tailsnap.log().count("they use HTTP/2") == 1

    if handshake := traces.pop("/downstream/websocket", None):  # slow only on a busy machine
        assert handshake.duration < 4 * PAUSE * 1e9
    proxied = ["old", "head", "chunked", "upload", "last", "first", "third", "split"]
    for name in proxied:
        trace = traces.pop(f"/downstream/{name}")
        assert trace.status == "unset"
        assert trace.attributes["http.response.status_code"] == 200
        assert trace.attributes["tailsnap.inferred"]
        assert waited_for(trace, server.downstream) > 0.5 * DOWNSTREAM, str(trace)
        assert trace.duration > (2 if name == "third" else 1) * DOWNSTREAM - 10 * MS
        if name == "split":
            assert (trace.trace_id, trace.parent_id) == (TRACE_ID, SPAN_ID)
    assert not waited_for(traces.pop("/fast/behind"), server.downstream)
    large = traces.pop("/large")
    peers = [span.attributes.get("tailsnap.wait.peer", "") for span in large.find("[blocked]")]
    assert large.duration > 0.9 * PAUSE * 1e9
    assert any(peer.startswith("127.0.0.1:") for peer in peers), str(large)
    for path in ("/fast/queued", "/fast/unix"):
        assert traces.pop(path).time_in("[queued]") > 0.9 * PAUSE * 1e9
    outcomes = {path: (t.status, t.attributes["tailsnap.outcome"]) for path, t in traces.items()}
    assert outcomes == {
        "/downstream/forever": ("error", "hung_up"),
        "/downstream/forever/killed": ("error", "exited"),
    }
