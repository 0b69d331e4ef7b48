"""auto:stall on real event loops: what blocks one is reported, and what yields is not."""

import os
import socket
import subprocess
import time
from contextlib import contextmanager
from urllib.request import Request

import pytest

from support.backends import fetch, program
from support.live import Attached, started
from support.programs import MS, TAILSNAP, TARGETS, build
from support.receivers import eventually, free_port

OPTIONS = ("--trigger", "auto:stall", "--slower-than", "100ms")
NGINX = """
daemon off; master_process off; pid nginx.pid; error_log stderr;
events {}
http { access_log off; server { listen 127.0.0.1:%d; root %s; gzip on; gzip_types *; } }
"""


@contextmanager
def connected(port):
    def connect():
        try:
            return socket.create_connection(("127.0.0.1", port))
        except ConnectionRefusedError:
            return None

    with eventually(connect, 30) as connection, connection.makefile("rwb", 0) as stream:
        yield stream


def only_stall(pid, yielding, blocking):
    """Checks that only `blocking` gives a long turn, of about its length, and returns that."""
    with Attached(pid, *OPTIONS) as tailsnap:
        yielding()
        start = time.time_ns()
        blocking()
        end = time.time_ns()
        yielding()
        tailsnap.traces(1)
        traces = tailsnap.stop()
    # A loaded machine may make any turn long by keeping it from a CPU.
    [turn] = (
        each
        for each in traces
        if each.duration - each.attributes["tailsnap.time.runnable_ns"] > 100 * MS
    )
    assert start - MS < turn.start < end
    assert turn.duration > (end - start) / 2
    return turn


@pytest.mark.parametrize(
    ("runtime", "script"), [("python3", "stalling.py"), ("node", "stalling.js")]
)
def test_a_handler_that_blocks_in_a_poll_of_its_own(runtime, script):
    with started(program(runtime), TARGETS / script) as server, connected(int(*server.ask())) as c:

        def ask(line):
            c.write(line)
            return c.readline()

        turn = only_stall(server.pid, lambda: ask(b"yield\n"), lambda: ask(b"block\n"))
    assert turn.time_in("[blocked]") > 130 * MS


def test_redis(tmp_path):
    port = free_port()
    options = ("--bind", "127.0.0.1", "--port", port, "--enable-debug-command", "local")
    with started(program("redis-server"), *options, cwd=tmp_path) as redis, connected(port) as c:

        def ask(line):
            c.write(line)
            return c.readline()

        turn = only_stall(
            redis.pid, lambda: ask(b"BLPOP none 0.15\r\n"), lambda: ask(b"DEBUG SLEEP 0.15\r\n")
        )
    assert turn.time_in("debugCommand", "[blocked]") > 140 * MS


def test_nginx_that_compresses_a_large_file(tmp_path):
    port = free_port()
    (tmp_path / "small").write_text("small")
    # Slow to compress, and then so small that no write has to wait.
    (tmp_path / "large").touch()
    os.truncate(tmp_path / "large", 100 << 20)
    (tmp_path / "nginx.conf").write_text(NGINX % (port, tmp_path))

    def get(name):
        fetch(Request(f"http://127.0.0.1:{port}/{name}", headers={"Accept-Encoding": "gzip"}))

    with started(program("nginx"), "-p", tmp_path, "-c", "nginx.conf") as nginx, connected(port):
        turn = only_stall(nginx.pid, lambda: get("small"), lambda: get("large"))
    assert turn.time_in("deflate") > 50 * MS


def test_go_is_refused_with_the_reason(tmp_path):
    source = tmp_path / "idle.go"
    source.write_text('package main\nimport "os"\nfunc main() { os.Stdin.Read([]byte{0}) }\n')
    with started(build(source)) as process:
        command = [TAILSNAP, "attach", "--pid", str(process.pid), "--duration", "1s", *OPTIONS]
        done = subprocess.run(command, capture_output=True, text=True, check=False)
    assert (done.returncode, "it is a Go program" in done.stderr) == (2, True), done.stderr
