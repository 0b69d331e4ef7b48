"""Real HTTP servers with the same routes, a slow service behind them, and a client's own record."""

import http.client
import os
import re
import shutil
import signal
import socket
import ssl
import statistics
import subprocess
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

from .live import PATIENCE, Attached
from .programs import MS, TARGETS, require
from .receivers import eventually, free_port

SERVERS = TARGETS / "servers"
DOWNSTREAM = 120 * MS
THRESHOLD = 60 * MS
SECRET = "hunter2"
LARGE = 32 << 20
_NGINX = """
daemon off; worker_processes 2; user root; pid {home}/nginx.pid; error_log {home}/errors;
worker_rlimit_nofile 16384; events {{ worker_connections 16000; }}
http {{
  access_log off; sendfile on; keepalive_requests 1000000; large_client_header_buffers 4 16k;
  client_body_temp_path {home}/body; proxy_temp_path {home}/proxy;
  server {{
    listen 127.0.0.1:{port}{ssl}; listen unix:{home}/socket; listen 127.0.0.1:{spare} http2;
    ssl_certificate {key}; ssl_certificate_key {key}; root {home};
    location /fast/ {{ return 200 ok; }}
    location /downstream/ {{
      proxy_pass http://127.0.0.1:{downstream}; proxy_http_version 1.1; proxy_buffering off;
      proxy_set_header Upgrade $http_upgrade;
    }}
  }}
}}
"""


class _Service(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_GET(self):
        if self.headers["Upgrade"]:
            self.wfile.write(b"HTTP/1.1 101 Switching Protocols\r\nUpgrade: websocket\r\n\r\n")
            self.wfile.write(self.rfile.readline())
            return
        self.rfile.read(int(self.headers["Content-Length"] or 0))
        is_chunked = "chunked" in self.path
        if is_chunked:  # the head and a chunk that looks like the end come at once
            self.wfile.write(b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n")
            self.wfile.write(b"5\r\n\r\n0\r\n\r\n")
        time.sleep(DOWNSTREAM / 1e9 * (20 if "forever" in self.path else 1))
        plain = b"HTTP/1.1 200 OK\r\nConnection: close\r\nContent-Length: 2\r\n\r\nok"
        with suppress(OSError):
            self.wfile.write(b"2\r\nok\r\n0\r\n\r\n" if is_chunked else plain)
        self.close_connection = True

    do_POST = do_HEAD = do_GET


@dataclass
class Server:
    pid: int
    port: int
    spare_port: int  # nginx speaks HTTP/2 there
    downstream: str
    home: Path
    tls: bool

    def connect(self):
        if not self.tls:
            return http.client.HTTPConnection("127.0.0.1", self.port, timeout=PATIENCE)
        context = ssl.create_default_context(cafile=self.home / "key.pem")
        return http.client.HTTPSConnection(
            "127.0.0.1", self.port, timeout=PATIENCE, context=context
        )


def _command(name, home, port, spare, downstream):
    key, (program, _, tls) = home / "key.pem", name.partition("+")
    if program == "nginx":
        text = _NGINX.format(ssl=" ssl" * bool(tls), **locals())
        (home / "nginx.conf").write_text(text)
        return ["nginx", "-e", home / "errors", "-c", home / "nginx.conf"]
    gunicorn = ["gunicorn", "-w2", "--log-level=error", f"-b127.0.0.1:{port}", "flask_shop:app"]
    return {
        "gunicorn": [*gunicorn, "--threads=4"],
        "gunicorn-sync": gunicorn,
        "uvicorn": [
            *("uvicorn", f"--port={port}", "--log-level=error", "--timeout-keep-alive=600"),
            *([f"--ssl-certfile={key}"] if tls else []),
            "fastapi_shop:app",
        ],
        "node": ["node", "shop.js", port, *([key] if tls else [])],
        "pool": ["python3", "pool_shop.py", port],
        "java": ["java", "Shop.java", port],
    }[program]


@contextmanager
def serving(name, home, copy=None):
    """`name` is a program, and "+tls" if it is to use that. It runs as `copy`, if that is given."""
    key, port, spare = home / "key.pem", free_port(), free_port()
    make_key = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=test"
    make_key += f" -addext subjectAltName=IP:127.0.0.1 -keyout {key} -out {key}"
    subprocess.run(make_key.split(), check=True, capture_output=True)
    with ThreadingHTTPServer(("127.0.0.1", 0), _Service) as service:
        downstream = service.server_port
        command = [*map(str, _command(name, home, port, spare, downstream))]
        path = f"/usr/sbin:/usr/bin:{os.environ['PATH']}"
        require(shutil.which(command[0], path=path), command[0])
        if copy:
            command[0] = shutil.copy(shutil.which(command[0], path=path), copy)
        env = {"PATH": path, "DOWNSTREAM": str(downstream), "PYTHONDONTWRITEBYTECODE": "1"}
        with subprocess.Popen(command, cwd=SERVERS, env=env, start_new_session=True) as process:
            threading.Thread(target=service.serve_forever, args=[0.05], daemon=True).start()
            try:
                address = f"127.0.0.1:{downstream}"
                server = Server(process.pid, port, spare, address, home, "+tls" in name)
                eventually(lambda: _answers(server), PATIENCE)
                yield server
            finally:
                os.killpg(process.pid, signal.SIGKILL)
                service.shutdown()


def _answers(server):
    with suppress(OSError), closing(server.connect()) as connection:
        return get(connection, "/downstream/0")


@dataclass(frozen=True)
class Timing:
    """By the client's clock."""

    length: int
    runnable: int  # the part for which the client itself had no CPU

    def error_of(self, length):
        """As a share of what is allowed: 5% or 5 ms."""
        error = max(length - self.length, self.length - self.runnable - length, 0)
        return error / max(5 * MS, self.length / 20)


def _runnable():
    return int(Path("/proc/thread-self/schedstat").read_text().split()[1])


def get(connection, path, method="GET", **options):
    if not connection.sock:
        connection.connect()
        connection.sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    options.setdefault("headers", {"Cookie": SECRET})
    before, start = _runnable(), time.monotonic_ns()
    connection.request(method, f"{path}?token={SECRET}", **options)
    with connection.getresponse() as reply:
        reply.read()
        assert reply.status == 200
    return Timing(time.monotonic_ns() - start, _runnable() - before)


def watching(server, *options):
    return Attached(server.pid, "--slower-than", f"{THRESHOLD // MS}ms", *options)


def load(server, slow_routes, rounds=5):
    """Slow requests among a stream of fast ones. Gives the timing of each, by its path."""
    timings, done = {}, threading.Event()

    def client(route, numbers, pause):
        with closing(server.connect()) as connection:
            for number in numbers:
                if done.wait(pause):
                    return
                timings[f"/{route}/{number}"] = get(connection, f"/{route}/{number}")

    with ThreadPoolExecutor(8) as pool:
        fast = [pool.submit(client, "fast", range(n, 10**6, 2), 0.007) for n in (0, 1)]
        try:
            for route in slow_routes:
                # Two at once wait side by side. Those that compute would only queue.
                starts = (0, 100) if route == "downstream" else (0,)
                slow = [pool.submit(client, route, range(n, n + rounds), 0.03) for n in starts]
                for each in slow:
                    each.result()
        finally:
            done.set()
        for each in fast:
            each.result()
    return timings


def by_path(traces):
    paths = [trace.attributes["url.path"] for trace in traces]
    assert len(set(paths)) == len(paths)
    return dict(zip(paths, traces, strict=True))


def waited_for(trace, peer):
    return sum(s.duration for s in trace.walk() if s.attributes.get("tailsnap.wait.peer") == peer)


def check_under_load(name, home, judged=statistics.median):
    """A busy machine delays the client too, so by default only the median length must be close."""
    routes = ["downstream"] if name.startswith("nginx") else ["downstream", "burn"]
    with serving(name, home) as server, watching(server) as tailsnap:
        timings = load(server, routes)
        tailsnap.until(lambda: tailsnap.metric("calls_total") == len(timings))
        assert not tailsnap.metric("untimed_connections_total")
        traces = by_path(tailsnap.stop())
        log = tailsnap.log()
    assert "HTTP/1 requests at the socket" in log
    assert SECRET not in log + repr([s.attributes for t in traces.values() for s in t.walk()])
    slow = [path for path in timings if not path.startswith("/fast/")]
    assert set(slow) <= set(traces) <= set(timings)
    for path, trace in traces.items():
        assert THRESHOLD < trace.duration < timings[path].length + 10 * MS, trace
        assert (trace.name, trace.status) == ("GET", "unset")
        assert trace.attributes["http.response.status_code"] == 200
        assert trace.attributes["network.peer.address"] == "127.0.0.1"
        assert trace.attributes["server.port"] == server.port
        if not path.startswith("/downstream/"):
            assert not waited_for(trace, server.downstream), str(trace)
        if not path.startswith("/burn/"):
            assert not burns(trace), str(trace)
    errors = [timings[path].error_of(traces[path].duration) for path in slow]
    assert judged(errors) < 1, errors
    waits = [waited_for(traces[p], server.downstream) for p in slow if p.startswith("/downstream/")]
    assert statistics.median(waits) > 0.9 * DOWNSTREAM, waits
    if "burn" in routes:
        assert any(burns(traces[path]) for path in slow)
    return traces, timings


def burns(trace):
    return any(re.search(r"(?i)crc32|deflate|\bburn$", name) for name in trace.names())
