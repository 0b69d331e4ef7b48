"""What a thread gets while it works for a followed call: fast ticks, and Intel PT."""

import asyncio
from dataclasses import dataclass, field

from ...bpf.layout import Strand, StrandKey
from ...bpf.programs import Programs
from ...bpf.socket_layout import is_request
from ..perf.event import PerfEvent
from .recorder import Recorder
from .threads import ThreadHardware
from .tracking.events import CallId

_FAST_TICKS_SECONDS = 0.1  # by then the call has a thousand samples
_MOST_THREADS = 4  # of one call, which may move about as a coroutine or a request does


def working_thread(programs: Programs, strand: Strand) -> int:
    """The thread that runs the strand now, or 0. For a request, the one that may be doing so."""
    if not is_request(strand.key) or not (sockets := programs.sockets):
        return int(strand.tid)
    request = sockets.request(strand.key)
    stretch = sockets.stretch(request.event.thread) if request else None
    if not stretch or stretch.is_polling or stretch.request not in (0, strand.key.coroutine):
        return 0
    thread = programs.strands.get(StrandKey(0, stretch.turn.thread))
    return thread.tid if thread else 0


@dataclass(slots=True)
class _Thread:
    calls: int = 0
    ticks: list[PerfEvent] = field(default_factory=list)
    timer: asyncio.TimerHandle | None = None

    def stop_ticks(self) -> None:
        if self.timer:
            self.timer.cancel()
        while self.ticks:
            self.ticks.pop().close()


class FollowedThreads:
    """Calls on one thread share its ticks, so that an event loop does not get them many times."""

    def __init__(self, recorder: Recorder, hardware: ThreadHardware) -> None:
        self._recorder = recorder
        self._hardware = hardware
        self._threads: dict[int, _Thread] = {}
        self._tids: dict[CallId, list[int]] = {}

    def add(self, call: CallId, tid: int) -> None:
        """`tid` is 0 while no thread runs the call."""
        tids = self._tids.setdefault(call, [])
        if not tid or tid in tids or len(tids) == _MOST_THREADS:
            return
        tids.append(tid)
        thread = self._threads.setdefault(tid, _Thread())
        thread.calls += 1
        if self._recorder.has_fast_ticks:
            if thread.timer:
                thread.timer.cancel()
            thread.ticks = thread.ticks or self._recorder.fast_ticks(tid)
            later = asyncio.get_running_loop().call_later
            thread.timer = later(_FAST_TICKS_SECONDS, thread.stop_ticks)
        self._hardware.follow(call.pid, tid)  # last, as the ticks cover the time that this takes

    def release(self, call: CallId) -> None:
        for tid in self._tids.pop(call, ()):
            self._threads[tid].calls -= 1
            if not self._threads[tid].calls:
                self._threads.pop(tid).stop_ticks()
                self._hardware.unfollow(tid)
