"""The processes whose requests are timed at the socket, and the connections that cannot be."""

import asyncio
import logging
from collections import defaultdict
from typing import Self

from ...bpf.errors import BpfError
from ...bpf.layout import MAX_NESTED
from ...bpf.loading import ProgramType
from ...bpf.socket_layout import UntimedReason
from ...exporters import metrics as catalogue
from ...exporters.metrics import Metrics
from ..errors import InputError, TailsnapError
from ..perf.node_timer import NodeTimer
from .probes import ProbeThread

log = logging.getLogger(__name__)

_TIMER_PERIOD = 10_000_000
_CHORE_SECONDS = 1
_NAME_A_FUNCTION = "Name the function that serves a request with --trigger."
_UNTIMED = {
    UntimedReason.HTTP2: f"they use HTTP/2. {_NAME_A_FUNCTION}",
    UntimedReason.TLS: "their TLS is not OpenSSL's, or they never finished a handshake.",
    UntimedReason.OTHER_PROTOCOL: "they are not HTTP/1, or were joined in mid-message.",
    UntimedReason.IO_URING: f"a thread does its I/O through io_uring. {_NAME_A_FUNCTION}",
    UntimedReason.TABLE_FULL: "the kernel's table of connections or of requests is full.",
    UntimedReason.FRAMING_LOST: "one read or write held too many messages or chunks to follow.",
    UntimedReason.REQUEST_UNSEEN: "a reply's request was read before attaching, or unseen.",
}


class Servers:
    """Loads nothing into the kernel until a trigger needs it."""

    def __init__(self, thread: ProbeThread, metrics: Metrics) -> None:
        self._thread = thread
        self._programs = thread.programs
        self._metrics = metrics
        self._served: dict[int, dict[int, str]] = defaultdict(dict)  # each trigger's name by index
        self._gone: set[int] = set()
        self._said: set[tuple[str, UntimedReason]] = set()
        self._timer: NodeTimer | None = None
        self._chores: asyncio.TimerHandle | None = None

    async def prepare(self, pid: int, trigger: int) -> None:
        """Before the trigger's probes and tracepoints go in."""
        if len(self._served.get(pid, {}).keys() | {trigger}) > MAX_NESTED:
            cause = f"more than {MAX_NESTED} triggers time the requests of process {pid}"
            raise InputError(cause, reason="too_many")
        try:
            await self._thread.run(self._load)
        except BpfError as error:
            raise TailsnapError(str(error), reason="program_refused") from error

    def _load(self) -> int:
        if not self._programs.sockets:
            log.info("compiling the programs that time requests at the socket; this takes a while")
        self._programs.load_sockets()
        return self._programs.load("on_request_timer", ProgramType.PERF_EVENT)

    def add(self, pid: int, trigger: int, name: str) -> None:
        sockets = self._programs.sockets
        assert sockets
        if pid in self._gone:
            self._sweep()
        self._served[pid][trigger] = name
        sockets.serve(pid, list(self._served[pid])[:MAX_NESTED])
        if not self._timer:
            self._timer = NodeTimer(_TIMER_PERIOD, self._load())
        if not self._chores:
            self._do_chores()

    def remove(self, pid: int, trigger: int) -> None:
        if not (sockets := self._programs.sockets) or trigger not in self._served.get(pid, ()):
            return
        self._count_untimed(trigger, self._served[pid].pop(trigger))
        sockets.serve(pid, list(self._served[pid])[:MAX_NESTED])
        if not self._served[pid]:
            del self._served[pid]
            self._gone.add(pid)
        if not self._served:
            self._stop_timer()

    def _do_chores(self) -> None:
        self._sweep()
        names = {index: name for each in self._served.values() for index, name in each.items()}
        for trigger, name in names.items():
            self._count_untimed(trigger, name)
        later = asyncio.get_running_loop().call_later
        self._chores = later(_CHORE_SECONDS, self._do_chores) if self._served else None

    def _sweep(self) -> None:
        if self._gone and self._programs.sockets:
            self._programs.sockets.forget(self._gone)
            self._gone.clear()

    def _count_untimed(self, trigger: int, name: str) -> None:
        assert self._programs.sockets
        for reason, count in self._programs.sockets.take_untimed(trigger).items():
            label = reason.name.lower()
            self._metrics.add(catalogue.UNTIMED_CONNECTIONS, count, trigger=name, reason=label)
            if count and (name, reason) not in self._said:
                self._said.add((name, reason))
                news = "%s: some connections are not timed, because %s"
                log.warning(news, name, _UNTIMED[reason], extra={"trigger": name})

    def _stop_timer(self) -> None:
        if self._timer:
            self._timer.close()
            self._timer = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._stop_timer()
        if self._chores:
            self._chores.cancel()
