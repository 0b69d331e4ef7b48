"""What timing requests at the socket costs: the server, the rest of the node, and the agent."""

import os
import re
import resource
import socket
import subprocess
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from functools import partial
from pathlib import Path

from support.http_servers import serving, watching
from support.live import peak_memory, started
from tailsnap.bpf.socket_layout import REQUEST_SEATS

from .peers import _WITH_TRACEFS, cpu_seconds, family
from .rounds import interleave
from .tables import COST, Row, alone, compared, percent_more

Tracing = Callable[[], AbstractContextManager[object]]


def nginx(directory: Path) -> Iterator[Row]:
    (directory / "small").write_bytes(bytes(600))
    with serving("nginx", directory) as server:
        # Which of them share a CPU would otherwise change from run to run, and the cost with it.
        for pid in family(server.pid):
            os.sched_setaffinity(pid, {1})
        url = f"http://127.0.0.1:{server.port}/small"
        load = ["taskset", "--cpu-list", "0", "wrk", "-t1", "-c16", "-d2s", url]

        def microseconds(tracing: Tracing) -> float:
            with tracing() as tracer:
                pids = [*family(server.pid), *([tracer.process.pid] if tracer else [])]
                before = sum(map(cpu_seconds, pids))
                report = subprocess.run(load, check=True, capture_output=True, text=True).stdout
                requests = int(re.findall(r"(\d+) requests in", report)[0])
                return (sum(map(cpu_seconds, pids)) - before) / requests * 1e6

        tracers = {
            "none": nullcontext,
            "traced": partial(watching, server),
            "bpftrace": partial(_bpftrace_filter, *family(server.pid)),
        }
        results = interleave({name: partial(microseconds, t) for name, t in tracers.items()}, 11)
    measure = "At the socket: more CPU for an nginx request"
    ours, theirs = (percent_more(results[each], results["none"]) for each in ("traced", "bpftrace"))
    yield Row(COST, (measure, ours, theirs, "", "≤ 15%"))


@contextmanager
def _bpftrace_filter(*pids: int) -> Iterator[None]:
    is_watched = " || ".join(f"pid == {pid}" for pid in pids)
    script = 'interval:ms:200 /!@ready/ { @ready = 1; printf("ready\\n") }'
    for hook in ("sys_enter", "sys_exit"):
        script += f" tracepoint:raw_syscalls:{hook} /{is_watched}/ {{ @calls = count() }}"
    with started(*_WITH_TRACEFS, "bpftrace", "-q", "-B", "none", "-e", script) as peer:
        assert peer.ask() == ["ready"]
        yield
        peer.terminate()
        peer.communicate()


def bystander(directory: Path) -> Iterator[Row]:
    """Reads and writes are the system calls that the hooks take longest to pass over."""
    blocks = 300_000
    copy = ["dd", "if=/dev/zero", "of=/dev/null", "bs=1", f"count={blocks}", "status=none"]

    def once() -> float:
        start = time.perf_counter_ns()
        subprocess.run(copy, check=True)
        return (time.perf_counter_ns() - start) / (2 * blocks)

    def nanoseconds(tracing: Tracing) -> float:
        with tracing():
            return min(once() for _ in range(3))

    with serving("nginx", directory) as server:
        tracers = {
            "none": nullcontext,
            "tailsnap": partial(watching, server),
            "bpftrace": partial(_bpftrace_filter, server.pid),
        }
        results = interleave({name: partial(nanoseconds, t) for name, t in tracers.items()}, 5)
    ours, theirs = (
        [cost - bare for cost, bare in zip(results[name], results["none"], strict=True)]
        for name in ("tailsnap", "bpftrace")
    )
    measure = "At the socket: an unwatched process's system call"
    yield compared(COST, measure, ours, theirs, " ns", "≤ 1")


def connections(directory: Path) -> Iterator[Row]:
    count, room = 10_000, 4096 + REQUEST_SEATS
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
    with serving("nginx", directory) as server, ExitStack() as stack:
        tailsnap = stack.enter_context(watching(server, "--slower-than", "30s"))
        before, clients = peak_memory(tailsnap.process.pid), []
        for _ in range(count):
            clients.append(
                stack.enter_context(socket.create_connection(("127.0.0.1", server.port)))
            )
            clients[-1].sendall(b"GET /fast/ HTTP/1.1\r\nHost: test\r\n\r\n")
            clients[-1].recv(1000)
        tailsnap.until(lambda: tailsnap.metric("calls_total") == count)
        idle = peak_memory(tailsnap.process.pid)
        for client in clients:
            client.sendall(b"GET /fast/ HTTP/1.1\r\n")
        refused = partial(tailsnap.metric, "untimed_connections_total", reason="table_full")
        tailsnap.until(lambda: tailsnap.metric("calls_total") + refused() == 2 * count)
        time.sleep(2)
        busy, counted = peak_memory(tailsnap.process.pid), refused()
    measure = f"At the socket: the agent's growth with {count:,} connections"
    yield alone(COST, f"{measure}, idle", f"{(idle - before) / 1e6:.0f} MB", "bounded")
    yield alone(
        COST, f"{measure}, all in mid-request", f"{(busy - before) / 1e6:.0f} MB", "bounded"
    )
    measure = "At the socket: of those requests, counted as `table_full`"
    yield alone(COST, measure, f"{counted:,.0f}", f"{count - room:,}")
