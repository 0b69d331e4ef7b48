"""The kernel's state of the servers whose requests are timed at the socket."""

import time
from collections.abc import Callable, Collection, Iterator, Sequence
from ctypes import Structure, c_uint32, c_uint64

from . import socket_layout as layout
from .btf import nested_offset
from .layout import StrandKey
from .loading import ProgramType
from .maps import Maps
from .socket_layout import ConnectionKey, OpenTurn, Request, ServiceExchange, UntimedReason

SOURCES = tuple(
    f"sockets/{name}"
    for name in (
        *("maps", "x86_64", "sock", "jobs", "turns", "services", "requests"),
        *("http", "steps", "syscalls", "openssl"),
    )
)
_CLOCK_MONOTONIC_COARSE = 6
_TIMER_PARTS = 4
_STEPS = (
    ("syscall_steps", ProgramType.RAW_TRACEPOINT, ("on_socket_bytes", "on_socket_end")),
    ("tls_steps", ProgramType.UPROBE, ("on_tls_bytes", "on_tls_end")),
)


def socket_defines() -> dict[str, int]:
    return {
        "AT_SOCKETS": 1,
        "TIMER_PARTS": _TIMER_PARTS,
        "JIFFY": round(time.clock_getres(_CLOCK_MONOTONIC_COARSE) * 1e9),
        "LAST_RECEIVED_IN_SOCK": nested_offset("inet_connection_sock", "icsk_ack", "lrcvtime"),
    }


class _Unread(Structure):
    _fields_ = ()


class Sockets:
    def __init__(self, maps: Maps, load: Callable[[str, ProgramType, int], int]) -> None:
        self._servers = maps.open("servers", c_uint32, layout.Server)
        self._connections = maps.open_prefix("connections", ConnectionKey, _Unread)
        self._threads = maps.open_prefix("server_threads", c_uint32, OpenTurn)
        self._requests = maps.open("requests", StrandKey, Request)
        self._peers = maps.open("peers", c_uint64, layout.PeerName)
        self._exchanges = maps.open("exchanges", c_uint32, layout.ServiceExchanges)
        self._jobs = maps.open("pool_jobs", c_uint32, layout.Jobs)
        self._untimed = maps.open("untimed_counts", c_uint32, layout.Untimed)
        self._taken: dict[int, list[int]] = {}
        for name, kind, programs in _STEPS:
            steps = maps.open(name, c_uint32, c_uint32)
            for step, program in enumerate(programs):
                steps[c_uint32(step)] = c_uint32(load(program, kind, 0))
        parts = maps.open("timer_parts", c_uint32, c_uint32)
        for part in range(1, _TIMER_PARTS):
            parts[c_uint32(part)] = c_uint32(load("on_request_timer", ProgramType.PERF_EVENT, part))

    def serve(self, pid: int, triggers: Sequence[int]) -> None:
        """At most MAX_NESTED. With none, the process's system calls are passed over."""
        if triggers:
            known = self._servers.get(c_uint32(pid))
            numbers = tuple(each + 1 for each in triggers)
            self._servers[c_uint32(pid)] = layout.Server(numbers, known.hands_off if known else 0)
        else:
            self._servers.discard(c_uint32(pid))

    def forget(self, pids: Collection[int]) -> None:
        """What is left of processes that are served no longer."""
        for connection in [key for key in self._connections if key.pid in pids]:
            self._connections.discard(connection)
        for request in [key for key in self._requests if key.id in pids]:
            self._requests.discard(request)
        for thread in list(self._threads):
            if (stretch := self.stretch(thread.value)) and stretch.pid in pids:
                self._threads.discard(thread)

    def request(self, key: StrandKey) -> Request | None:
        return self._requests.get(key)

    def requests_of(self, pid: int) -> Iterator[Request]:
        keys = {bytes(key): key for key in self._requests if key.id == pid}
        return filter(None, map(self._requests.get, keys.values()))

    def stretch(self, thread: int) -> OpenTurn | None:
        """The one that the thread is in."""
        return self._threads.get(c_uint32(thread))

    def peer(self, key: int) -> layout.PeerName | None:
        return self._peers.get(c_uint64(key))

    def exchanges(self, pid: int, start: int, end: int) -> list[ServiceExchange]:
        """Those of the process that lie between two times."""
        recent = self._exchanges[c_uint32(0)].each
        return [e for e in recent if e.pid == pid and start <= e.start and e.read <= end]

    def jobs(self, pid: int, since: int) -> list[layout.Job]:
        """Those of the process that ended after that time."""
        return [job for job in self._jobs[c_uint32(0)].each if job.pid == pid and job.end > since]

    def record_pool(self, pid: int) -> bool:
        """Returns whether that is news."""
        server = self._servers.get(c_uint32(pid))
        if not server or server.hands_off:
            return False
        server.hands_off = True
        self._servers[c_uint32(pid)] = server
        return True

    def take_untimed(self, trigger: int) -> dict[UntimedReason, int]:
        """Since the last time that this was asked."""
        totals = self._untimed[c_uint32(trigger)].counts[:]
        taken = self._taken.get(trigger, [0] * len(totals))
        self._taken[trigger] = totals
        return {reason: totals[reason] - taken[reason] for reason in UntimedReason}
