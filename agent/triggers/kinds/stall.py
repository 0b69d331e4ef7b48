"""`auto:stall`: each turn of an event loop."""

import asyncio
import time
from collections.abc import Callable, Iterable
from dataclasses import replace

from ....bpf.layout import Polling
from ....bpf.programs import Programs
from ....exporters.attributes import TURN
from ...config.settings import Trigger
from ...config.trigger_spec import AUTO_STALL, TriggerSpec
from ...errors import InputError, TailsnapError
from ...targets import pollers, procfs
from ...targets.mapped_file import MappedFile
from ...targets.program_age import is_forked, program_age
from ..probes import Probe
from ..search import Search
from ..sites import ProbeOptions
from ..tracepoints import Tracepoint
from .interface import Hooks, TriggerKind

_REASON = "no_event_loop"
_INSTEAD = "Use auto:request, or name a function with --trigger."
_TOKIO_WORKER = "tokio-r"
_SHARED = "threads take turns to poll and park in between, as Tokio's workers do"
_STARTING_SECONDS = 1
_LOOKS, _PAUSE_SECONDS = 30, 0.01
_PATIENCE = 5_000_000_000


class StallHooks(Hooks):
    def probes(self, options: ProbeOptions) -> Iterable[Probe]:
        return ()

    @property
    def tracepoints(self) -> tuple[Tracepoint, ...]:
        return (
            Tracepoint("on_poll", "sys_enter", per_trigger=True),
            Tracepoint("on_poll_return", "sys_exit", per_trigger=True),
        )

    def describe(self, path_of: Callable[[MappedFile], str]) -> str:
        return "each turn of an event loop, from poll to poll, but no work on other threads"

    def blind_spot(self, programs: Programs, pid: int, since: int) -> str:
        seen = programs.hooked_calls.polling(since)
        if Polling.EPOLL in seen and Polling.SHARED not in seen:
            return ""
        if Polling.SHARED in seen:
            return f"some of its {_SHARED}, so their work is not timed"
        if Polling.POLL in seen:
            has_workers = len(procfs.thread_ids(pid)) > 1
            return "only its main thread polls, so its other threads are not timed" * has_workers
        is_idle = pollers.may_be_polling(pid, pid) or pollers.has_children(pid)
        if time.monotonic_ns() - since < _PATIENCE or is_idle:
            return ""
        return "no poll has returned yet, so nothing is being timed"


class TimedStall(TriggerKind):
    is_automatic = True

    @staticmethod
    def accepts(trigger: Trigger) -> bool:
        return trigger.spec == AUTO_STALL

    async def resolve(self, search: Search) -> Hooks:
        no_turns = f"polls mark no turns of an event loop in process {search.pid}"
        if why := (await search.program_sites()).why_no_turns:
            raise InputError(f"{no_turns}: {why}", _INSTEAD, reason=_REASON)
        if why := await asyncio.to_thread(_why_no_turns, search.pid):
            # Not an InputError, so that the agent asks again: the loop may yet start.
            raise TailsnapError(f"{no_turns}: {why}", _INSTEAD, reason=_REASON)
        return StallHooks(replace(self.trigger, spec=replace(AUTO_STALL, name=TURN)), ())

    @property
    def specs(self) -> tuple[TriggerSpec, ...]:
        return ()


def _why_no_turns(pid: int) -> str:
    """Empty when in doubt. What the kernel then sees of its polls is told as a blind spot."""
    if is_forked(pid) or program_age(pid) < _STARTING_SECONDS or pollers.has_children(pid):
        return ""
    names = pollers.thread_names(pid)
    others = [tid for tid, name in names.items() if not name.startswith(_TOKIO_WORKER)]
    has_workers, has_epoll = len(others) < len(names), pollers.has_epoll(pid)
    if not names or (has_epoll and not has_workers):
        return ""
    for _ in range(_LOOKS):
        if any(pollers.may_be_polling(pid, tid) for tid in (others if has_epoll else [pid])):
            return ""
        time.sleep(_PAUSE_SECONDS)
    if has_epoll:
        return f"its {_SHARED}"
    return "it has no epoll descriptor, and its main thread does not wait in poll or select"
