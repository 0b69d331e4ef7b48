"""The kernel's state of the servers whose requests are timed at the socket."""

import time
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Sequence
from ctypes import Structure, c_uint32, c_uint64

from . import socket_layout as layout
from .btf import nested_offset, structure_id
from .layout import StrandKey
from .loading import ProgramType
from .maps import Maps
from .seats import SeatedTable
from .socket_layout import ConnectionKey, OpenTurn, Request, ServiceExchange, UntimedReason

SOURCES = tuple(
    f"sockets/{name}"
    for name in (
        *("maps", "tables", "x86_64", "sock", "jobs", "turns", "services", "requests"),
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
        "REGISTERS_TYPE": structure_id("pt_regs"),
        "JIFFY": round(time.clock_getres(_CLOCK_MONOTONIC_COARSE) * 1e9),
        "LAST_RECEIVED_IN_SOCK": nested_offset("inet_connection_sock", "icsk_ack", "lrcvtime"),
    }


class _Unread(Structure):
    _fields_ = ()


def _request_seat(key: StrandKey) -> int:
    return int(key.coroutine * layout.SEAT_SCATTER % 2**32 * layout.REQUEST_SEATS >> 32)


class Sockets:
    def __init__(self, maps: Maps, load: Callable[[str, ProgramType, int], int]) -> None:
        self._servers = maps.open("servers", c_uint32, layout.Server)
        self._connections = maps.open_prefix("connections", ConnectionKey, _Unread)
        self._tls_connections = maps.open("tls_connections", layout.TlsKey, ConnectionKey)
        self._versions = maps.open("server_versions", c_uint32, c_uint64)
        self._served: dict[int, set[int]] = defaultdict(set)  # by place in `server_versions`
        owners = maps.open("seat_owners", c_uint32, c_uint64)
        self._requests = SeatedTable(
            owners,
            range(layout.REQUEST_SEATS),
            maps.open("seated_requests", c_uint32, Request),
            maps.open("requests", StrandKey, Request),
            _request_seat,
            lambda owner, request: StrandKey(owner, request.strand.key.id),
        )
        self._threads = SeatedTable(
            owners,
            range(layout.REQUEST_SEATS, layout.REQUEST_SEATS + layout.THREAD_SEATS),
            maps.open_prefix("seated_threads", c_uint32, OpenTurn),
            maps.open_prefix("server_threads", c_uint32, OpenTurn),
            lambda thread: thread.value % layout.THREAD_SEATS,
            lambda owner, _: c_uint32(owner),
        )
        self._peers = maps.open("peers", c_uint64, layout.PeerName)
        self._exchanges = maps.open("exchanges", c_uint32, layout.ServiceExchanges)
        self._jobs = maps.open("pool_jobs", c_uint32, layout.PoolJobs)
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
        self._announce(pid, is_served=bool(triggers))

    def _announce(self, pid: int, *, is_served: bool) -> None:
        """Threads keep a copy of their process's entry until its version changes."""
        place = pid % layout.SERVER_VERSIONS
        served = self._served[place]
        (served.add if is_served else served.discard)(pid)
        self._versions[c_uint32(place)] = c_uint64(time.monotonic_ns() if served else 0)

    def forget(self, pids: Collection[int]) -> None:
        """What is left of processes that are served no longer."""
        for connection in [key for key in self._connections if key.pid in pids]:
            self._connections.discard(connection)
        for tls in [key for key in self._tls_connections if key.pid in pids]:
            self._tls_connections.discard(tls)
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

    def jobs(self, pid: int, since: int) -> list[layout.PoolJob]:
        """Those of the process that ended after that time."""
        return [job for job in self._jobs[c_uint32(0)].each if job.pid == pid and job.end > since]

    def record_pool(self, pid: int) -> bool:
        """Returns whether that is news."""
        server = self._servers.get(c_uint32(pid))
        if not server or server.hands_off:
            return False
        server.hands_off = True
        self._servers[c_uint32(pid)] = server
        self._announce(pid, is_served=True)
        return True

    def take_untimed(self, trigger: int) -> dict[UntimedReason, int]:
        """Since the last time that this was asked."""
        totals = self._untimed[c_uint32(trigger)].counts[:]
        taken = self._taken.get(trigger, [0] * len(totals))
        self._taken[trigger] = totals
        return {reason: totals[reason] - taken[reason] for reason in UntimedReason}
