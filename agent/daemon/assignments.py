"""Keeps every process on the node watched by the triggers that match it, and by no others."""

import asyncio
import logging
import time
from collections import OrderedDict
from collections.abc import Awaitable, Callable, Collection, Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Protocol

from ...exporters.model import Attributes
from ..binaries.file_threads import MountHangingError
from ..config.rule import Rule
from ..config.settings import Trigger
from ..errors import InputError, TailsnapError
from ..targets import procfs
from ..targets.matching import candidate_rules, triggers_in_place
from ..targets.node import node_resource
from ..targets.pod import PodMembership, Pods
from ..targets.process import Process, follow_to_executable, read_process
from ..targets.resource import process_resource
from ..triggers.events import EventsLost, ProcessEvent, ProgramStarted

logger = logging.getLogger(__name__)

# Closing a probe costs the kernel about 100 ms, and most processes are gone within this time.
SETTLE_SECONDS = 0.2
# Nothing tells of a move to another cgroup, so we look, as often as this share of a core allows.
_SWEEP_SECONDS = 1.0
_SWEEP_SHARE = 0.001
_SCAN_GAP_SECONDS = 0.3  # so that a burst of pod events is not a burst of scans
_TICK_SECONDS = 0.1  # on a busy node, new processes are read in batches
_FIRST_RETRY_SECONDS = 5.0
_LAST_RETRY_SECONDS = 600.0
_MAX_ATTACHING = 32
_BATCH = 50  # processes to read before the event loop gets a turn


class Probes(Protocol):
    """The part of the Tracer that is used here."""

    def define(self, trigger: Trigger) -> None: ...

    def forget(self, name: str) -> None: ...

    def watch(
        self, pid: int, names: Collection[str], resource: Callable[[], Attributes]
    ) -> Awaitable[Mapping[str, TailsnapError]]: ...


@dataclass(frozen=True, slots=True)
class _Assignment:
    process: Process
    is_candidate: bool  # its executable meets some rule, so a move could give it triggers
    triggers: tuple[Trigger, ...]
    membership: PodMembership | None


@dataclass(frozen=True, slots=True)
class _Retry:
    at: float
    delay: float


class _UnfollowedError(Exception):
    """A rule's path must be followed in a process's root, where a mount could hang."""

    def __init__(self, path: str, process: Process) -> None:
        self.path, self.process = path, process


class _Links(dict[tuple[str, Process], bool]):
    """Whether each path leads to that process's executable."""

    def leads(self, path: str, process: Process) -> bool:
        if (path, process) not in self:
            raise _UnfollowedError(path, process)
        return self[path, process]


class Assignments:
    def __init__(self, probes: Probes) -> None:
        self._probes = probes
        self._rules: tuple[Rule, ...] = ()
        self._pods = Pods()
        self._assigned: dict[int, _Assignment] = {}  # of candidates only
        self._due: OrderedDict[int, float] = OrderedDict()  # new programs, oldest first
        self._renewed: set[int] = set()  # whose watch may have ended in the tracer
        self._retries: dict[int, _Retry] = {}
        self._attaching: set[int] = set()
        self._matching: dict[str, bool] = {}  # as last logged, by trigger
        self._attaching_at_once = asyncio.Semaphore(_MAX_ATTACHING)
        self._tasks = asyncio.TaskGroup()
        self._wake = asyncio.Event()
        self._must_scan = False
        self._first: set[int] | None = None  # found by the first scan, and still attaching

    @property
    def ready(self) -> bool:
        """The processes that were there at the start have their triggers."""
        return self._first == set()

    def update(self, rules: tuple[Rule, ...], pods: Pods) -> None:
        gone = {rule.trigger.name for rule in self._rules} - {rule.trigger.name for rule in rules}
        for name in gone:
            self._probes.forget(name)
        for pid, assignment in self._assigned.items():
            if any(trigger.name in gone for trigger in assignment.triggers):
                self._renewed.add(pid)  # in case the trigger is back before the scan
        for rule in rules:
            self._probes.define(rule.trigger)
        self._rules, self._pods = rules, pods
        self._must_scan = True
        self._wake.set()

    def on_event(self, event: ProcessEvent) -> None:
        match event:
            case ProgramStarted(pid):
                self.on_process(pid)
            case EventsLost():
                self.on_process(0)

    def on_process(self, pid: int) -> None:
        """`pid` has started or called exec; 0 says that such news was lost."""
        if pid == 0:
            self._renewed.update(self._assigned)
            self._must_scan = True
        else:
            if pid in self._assigned:
                self._renewed.add(pid)
            self._postpone(pid)
        if pid == 0 or len(self._due) == 1:
            self._wake.set()

    async def run(self) -> None:
        """Runs until cancelled."""
        next_scan = next_sweep = 0.0
        async with self._tasks:
            while True:
                self._wake.clear()
                if self._must_scan and time.monotonic() >= next_scan:
                    self._must_scan = False
                    await self._visit(procfs.pids() if self._rules else list(self._assigned))
                    next_scan = time.monotonic() + _SCAN_GAP_SECONDS
                    if self._first is None:
                        self._first = set(self._attaching)
                await self._visit(self._take_due())
                if time.monotonic() >= next_sweep:
                    cost = await self._sweep()
                    next_sweep = time.monotonic() + max(_SWEEP_SECONDS, cost / _SWEEP_SHARE)
                await self._sleep(until=next_sweep)

    async def _sleep(self, until: float) -> None:
        if self._due or self._must_scan:
            oldest = next(iter(self._due.values()), 0.0)
            await asyncio.sleep(max(_TICK_SECONDS, oldest - time.monotonic()))
            return
        timer = asyncio.get_running_loop().call_later(until - time.monotonic(), self._wake.set)
        await self._wake.wait()
        timer.cancel()

    def _postpone(self, pid: int) -> None:
        self._due[pid] = time.monotonic() + SETTLE_SECONDS
        self._due.move_to_end(pid)

    def _take_due(self) -> list[int]:
        now, pids = time.monotonic(), []
        while self._due and next(iter(self._due.values())) <= now:
            pids.append(self._due.popitem(last=False)[0])
        return pids

    async def _sweep(self) -> float:
        """Finds the processes that have moved or gone. Returns the CPU time that looking took."""
        known, cost = [each.process for each in self._assigned.values()], 0.0
        for start in range(0, len(known), _BATCH):
            began = time.thread_time()
            batch = known[start : start + _BATCH]
            changed = [each.pid for each in batch if _moved_or_gone(each)]
            cost += time.thread_time() - began
            await self._visit(changed)
            await asyncio.sleep(0)
        await self._visit([pid for pid in self._retries if self._retry_is_due(pid)])
        self._log_matches()
        return cost

    async def _visit(self, pids: Iterable[int]) -> None:
        for count, pid in enumerate(pids, 1):
            if pid in self._attaching:
                self._postpone(pid)
            elif pid not in self._due and self._may_change(pid):
                self._attaching.add(pid)
                self._tasks.create_task(self._assign(pid))
            if count % _BATCH == 0:
                await asyncio.sleep(0)

    def _may_change(self, pid: int) -> bool:
        try:
            return self._change_for(pid, _Links()) is not None
        except _UnfollowedError:
            return True

    async def _follow_links_for(self, pid: int) -> _Assignment | None:
        links = _Links()
        while pid not in self._due:
            try:
                return self._change_for(pid, links)
            except _UnfollowedError as link:
                links[link.path, link.process] = await follow_to_executable(link.path, link.process)
        return None

    def _change_for(self, pid: int, links: _Links) -> _Assignment | None:
        """What the tracer must be told about `pid`. Lesser news is recorded at once."""
        before = self._assigned.get(pid)
        unbroken = None if pid in self._renewed else before
        wanted = self._wanted(pid, unbroken, links)
        if wanted and (wanted.triggers or (before and before.triggers)):
            return wanted if wanted != unbroken or self._retry_is_due(pid) else None
        self._renewed.discard(pid)
        self._retries.pop(pid, None)
        if wanted and wanted.is_candidate:
            self._assigned[pid] = wanted
        else:
            self._assigned.pop(pid, None)
        return None

    def _wanted(self, pid: int, before: _Assignment | None, links: _Links) -> _Assignment | None:
        if not (process := read_process(pid)):
            return None
        if before and before.process.started == process.started:
            # An upgrade may move the running file aside, which does not make it another program.
            process = replace(before.process, cgroups=process.cgroups)
        membership = self._pods.locate(process.cgroups)
        rules = candidate_rules(self._rules, process, membership, links.leads)
        return _Assignment(
            process, bool(rules), triggers_in_place(rules, process, membership), membership
        )

    async def _assign(self, pid: int) -> None:
        try:
            async with self._attaching_at_once:
                # Read again: while this waited, the PID may have passed to another process.
                if wanted := await self._follow_links_for(pid):
                    await self._watch(wanted)
        except MountHangingError as error:
            if pid not in self._retries:
                logger.warning("cannot match process %d: %s", pid, error, extra={"pid": pid})
            self._retry_later(pid, self._retries.get(pid))
        finally:
            self._attaching.discard(pid)
            if self._first:
                self._first.discard(pid)

    async def _watch(self, wanted: _Assignment) -> None:
        pid, membership = wanted.process.pid, wanted.membership
        self._assigned[pid] = wanted
        self._renewed.discard(pid)
        resource = process_resource(
            pid, {**node_resource(), **(membership.resource if membership else {})}
        )
        names = [trigger.name for trigger in wanted.triggers]
        logger.debug("triggers: %s", ", ".join(names) or "none", extra={"pid": pid})
        try:
            failures = await self._probes.watch(pid, names, lambda: resource)
            now = read_process(pid)
            if now and now.started != wanted.process.started:
                await self._probes.watch(pid, (), lambda: resource)
                self.on_process(pid)
            # What is wrong with the binary or the trigger will be as wrong next time.
            may_pass = any(not isinstance(error, InputError) for error in failures.values())
        except Exception:
            logger.exception("could not attach", extra={"pid": pid})
            may_pass = True
        last = self._retries.pop(pid, None)
        if may_pass:
            self._retry_later(pid, last)

    def _retry_later(self, pid: int, last: _Retry | None) -> None:
        delay = min(2 * last.delay, _LAST_RETRY_SECONDS) if last else _FIRST_RETRY_SECONDS
        self._retries[pid] = _Retry(time.monotonic() + delay, delay)

    def _retry_is_due(self, pid: int) -> bool:
        return pid in self._retries and self._retries[pid].at <= time.monotonic()

    def _log_matches(self) -> None:
        """So that the log, too, tells "nothing was slow" from "nothing is watched"."""
        if not self.ready or self._must_scan:
            return
        matched = {trigger.name for each in self._assigned.values() for trigger in each.triggers}
        matching = {rule.trigger.name: rule.trigger.name in matched for rule in self._rules}
        for name, matches in matching.items():
            if matches != self._matching.get(name):
                news = "matches running processes" if matches else "matches no process for now"
                logger.info("trigger %s %s", name, news, extra={"trigger": name})
        self._matching = matching


def _moved_or_gone(process: Process) -> bool:
    cgroups = procfs.cgroups(process.pid)
    return cgroups != process.cgroups or not cgroups.paths
