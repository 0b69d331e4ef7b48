"""Watches processes, and takes each slow call from its trigger to the outputs."""

import asyncio
import logging
import time
from collections.abc import Callable, Collection, Coroutine, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from typing import Any, Self

from ...bpf.errors import BccMissingError, BpfError
from ...bpf.programs import CompileOptions, Programs
from ...exporters import metrics as catalogue
from ...exporters.metrics import Metrics
from ...exporters.model import Attributes
from ...exporters.outputs import Outputs
from ..capture.dispatcher import Dispatcher
from ..capture.flight_recorder import FlightRecorder
from ..capture.ledger import Ledger
from ..capture.recorder import Recorder
from ..capture.reports import Reports
from ..capture.threads import ThreadHardware
from ..capture.tracking.events import TriggerAdded, TriggerRemoved
from ..capture.tracking.tracker import CallTracker
from ..config.settings import DEFAULT_MAX_SPANS, CaptureSettings, ExitProbe, Trigger
from ..errors import TailsnapError
from ..hardware.choice import Choice, choose
from ..model.snapshot import CallgraphMode
from ..perf.sideband import Sideband
from ..sandbox.worker import Worker
from ..targets.program_age import RecentStarts
from ..triggers.arguments import OperandTable
from ..triggers.capture_view import CaptureView
from ..triggers.costs import measure_costs
from ..triggers.image import Image
from ..triggers.planner import Planner
from ..triggers.probes import ProbeThread
from ..triggers.requirements import bcc_missing, missing_requirements
from ..triggers.table import TriggerTable
from ..triggers.watch import Probing, Watch
from .overhead import Measurement as Measurement
from .overhead import Overhead
from .priority import raise_descriptor_limit, run_promptly
from .processes import Processes

log = logging.getLogger(__name__)

_REVIEW_SECONDS = 1.0
_REVIEWED_A_SECOND = 200
_STALLED_SECONDS = 30
_CLOSING_SECONDS = 3


class Tracer:
    """Use it with `async with`, which raises TailsnapError when this machine cannot trace."""

    def __init__(
        self,
        capture: CaptureSettings,
        outputs: Outputs,
        metrics: Metrics,
        *,
        flush_seconds: float | None = 10,
        count: int | None = None,
        max_spans: int = DEFAULT_MAX_SPANS,
    ) -> None:
        self.on_process: Callable[[int], None] = lambda _: None
        self._ledger = Ledger(CallTracker(count), metrics)
        self._max_spans = max_spans  # of a snapshot without a trigger
        self._settings = capture
        self._outputs = outputs
        self._metrics = metrics
        self._flush_seconds = flush_seconds
        self._tasks: set[asyncio.Task[None]] = set()
        self._chores: list[asyncio.Task[None]] = []
        self._left_goroutines: dict[int, float] = {}  # when each process lost its Go probes
        self._starts = RecentStarts()
        self._heartbeat = time.monotonic()

    async def __aenter__(self) -> Self:
        if missing := missing_requirements():
            raise missing[0]
        choice = choose(self._settings)
        try:
            with ExitStack() as stack:
                await self._start(stack, choice)
                self._resources = stack.pop_all()
        except BccMissingError:
            raise bcc_missing() from None
        except (BpfError, OSError) as error:
            cause = f"cannot start tracing: {error}"
            raise TailsnapError(cause, "See what this node lacks: tailsnap probe") from error
        for warning in choice.warnings:
            log.warning("%s", warning)
        self._describe(choice)
        return self

    async def _start(self, stack: ExitStack, choice: Choice) -> None:
        settings, metrics, loop = self._settings, self._metrics, asyncio.get_running_loop()
        raise_descriptor_limit()
        self.planner = stack.enter_context(Planner())
        self.planner.warm_up()
        options = CompileOptions(
            choice.callgraph is CallgraphMode.FP,
            choice.callgraph.uses_lbr,
            settings.include_kernel,
            len(choice.counters),
        )
        programs = stack.enter_context(Programs(options))
        self._table = TriggerTable(programs, metrics)
        stack.callback(self._table.close)
        metrics.before_collect(self._table.publish)
        stack.callback(metrics.stop_calling, self._table.publish)
        self._recorder = recorder = stack.enter_context(Recorder(programs, choice))
        sideband = stack.enter_context(Sideband())
        pt = None
        if choice.pt:
            from ..capture.pt_recorder import PtRecorder

            pt = stack.enter_context(PtRecorder(choice.pt, settings))
        self.probe_thread = thread = stack.enter_context(ProbeThread(programs))
        costs = await thread.run(lambda: measure_costs(thread))
        operands = OperandTable(programs)
        self._probing = Probing(programs, thread, self.planner, operands, self._table, metrics)

        self._watches: dict[int, Watch] = {}
        self._flight_recorder = FlightRecorder(programs, recorder, settings.full_execution)
        self._hardware = ThreadHardware(recorder, pt, choice.callgraph.uses_lbr, metrics)
        self._ring_bytes = recorder.ring_bytes + sideband.ring_bytes
        self.processes = Processes(
            sideband, self._watches, self._flight_recorder, self._hardware, metrics
        )
        self.processes.on_start = self._started
        self.processes.on_new_file = lambda watch: self._spawn(self._reconcile(watch, quietly=True))
        self.processes.on_exec = self._execed
        self.decoder = stack.enter_context(Worker("decoding", idle_seconds=60))
        self.reports = Reports(
            self._ledger,
            self.decoder,
            choice,
            settings,
            self._outputs,
            metrics,
            self.processes.read,
        )
        self._dispatcher = Dispatcher(
            programs,
            recorder,
            pt,
            self._flight_recorder,
            self._ledger,
            self.reports,
            metrics,
            self._find_trigger,
        )
        self._overhead = Overhead(self._probing, self._dispatcher.following, costs)

        run_promptly()
        loop.add_reader(programs.events.fd, self._dispatcher.read)
        stack.callback(loop.remove_reader, programs.events.fd)
        stack.enter_context(self.processes)
        self._chores.append(asyncio.create_task(self._keep_reviewing()))
        if pt:
            draining = self._hardware.keep_draining(0.05 if settings.full_execution else 1)
            self._chores.append(asyncio.create_task(draining))

    def _find_trigger(self, pid: int, index: int) -> CaptureView | None:
        watch, slot = self._watches.get(pid), self._table.by_index.get(index)
        if watch and slot and (attachment := watch.attachments.get(slot)):
            return CaptureView(self._probing.programs, watch, attachment, self._spawn)
        return None

    def _describe(self, choice: Choice) -> None:
        metrics = self._metrics
        mode = {"mode": choice.mode, "callgraph": choice.callgraph}
        metrics.set(catalogue.COLLECTION_MODE, 1, **mode)
        self._resources.callback(metrics.set, catalogue.COLLECTION_MODE, 0, **mode)
        metrics.set(catalogue.PT_FALLBACK, int(choice.pt_fallback))
        for feature, supported in choice.supported.items():
            metrics.set(catalogue.HARDWARE_SUPPORTED, int(supported), feature=feature)

    async def __aexit__(self, *_: object) -> None:
        with self._resources:
            for chore in self._chores:
                chore.cancel()
            self.processes.on_start = self.processes.on_fork = lambda *_: None
            for watch in list(self._watches.values()):
                self._end(watch)
            while self._tasks:
                await asyncio.wait(self._tasks)
            await self.reports.flush(self._flush_seconds)

    def watches(self, pid: int) -> bool:
        return pid in self._watches

    def healthy(self) -> bool:
        return time.monotonic() - self._heartbeat < _STALLED_SECONDS

    def define(self, trigger: Trigger) -> None:
        """Adds a trigger, or replaces the one of the same name in every process that has it."""
        old = self._table.by_name.get(trigger.name)
        if old and old.trigger == trigger:
            return
        users = self._withdraw(trigger.name)
        slot = self._table.add(trigger)
        self._ledger.on(TriggerAdded(slot.index, trigger.name, trigger.limits.traces_per_minute))
        for watch in users:
            watch.choose([*watch.attachments, slot])
            self._spawn(self._reconcile(watch))
        self._overhead.count_processes(self._watches.values())

    def forget(self, name: str) -> None:
        for watch in self._withdraw(name):
            if watch.attachments:
                self._spawn(self._reconcile(watch))
            else:
                self._end(watch)
        self._ledger.on(TriggerRemoved(name))

    def _withdraw(self, name: str) -> list[Watch]:
        """Returns the watches that had the trigger."""
        if not (slot := self._table.by_name.get(name)):
            return []
        self._dispatcher.drain()
        users = [watch for watch in self._watches.values() if slot in watch.attachments]
        for watch in users:
            watch.choose([other for other in watch.attachments if other is not slot])
        self._table.remove(slot)
        unload = partial(self._probing.programs.unload_trigger, slot.index)
        self._spawn(self.probe_thread.run(unload))
        return users

    async def watch(
        self,
        pid: int,
        names: Collection[str],
        resource: Callable[[], Attributes],
        *,
        lasting: bool = False,
        about_to_run: Sequence[str] = (),
        quietly: bool = False,
    ) -> Mapping[str, TailsnapError]:
        """Makes these the process's triggers, and returns why any could not be attached.

        A `lasting` watch goes on across an exec, and without triggers records the whole process.
        Any other ends at an exec, or when `names` is empty.
        """
        self.processes.read()
        watch = self._watches.get(pid)
        if watch and (watch.execed or not watch.image.is_alive() or not (names or lasting)):
            self._end(watch)
            watch = None
        if not watch and (names or lasting):
            try:
                watch = self._begin(Watch(self._probing, Image(pid, about_to_run), resource))
            except (ProcessLookupError, FileNotFoundError):
                return {}
            except OSError as error:
                return self._unreachable(pid, names, error)
        if not watch:
            return {}
        watch.resource, watch.lasting = resource, lasting
        watch.whole = lasting and not names
        self._dispatcher.drain()
        watch.choose([self._table.by_name[name] for name in names if name in self._table.by_name])
        # Shielded, because a probe that is being opened cannot be called back.
        await asyncio.shield(self._spawn(self._reconcile(watch, quietly=quietly)))
        return dict(watch.failures)

    def _started(self, pid: int) -> None:
        self._starts.note(pid)
        self.on_process(pid)

    def _begin(self, watch: Watch) -> Watch:
        if not watch.image.awaits_exec:
            watch.start_up.began = self._starts.times.get(watch.pid)
        self._watches[watch.pid] = watch
        asyncio.get_running_loop().add_reader(watch.image.pidfd, self._end, watch)
        self._hardware.add_process(watch.pid)
        return watch

    def _unreachable(
        self, pid: int, names: Collection[str], error: OSError
    ) -> Mapping[str, TailsnapError]:
        cause = f"cannot inspect process {pid}: {error.strerror}"
        log.warning("%s", cause)
        for name in names:
            self._metrics.add(catalogue.ATTACH_ERRORS, trigger=name, reason="no_access")
        return dict.fromkeys(names, TailsnapError(cause, reason="no_access"))

    async def _reconcile(self, watch: Watch, *, quietly: bool = False) -> None:
        if not watch.ended:
            hits = any(slot.trigger.slower_than is None for slot in watch.attachments)
            self._flight_recorder.record(watch.pid, watch.whole or hits)
            self._recorder.tick(True)
            await watch.reconcile(quietly=quietly)
            if watch.has_goroutines and not watch.follows_goroutines:
                self._left_goroutines[watch.pid] = time.monotonic()
        self._settle()

    def _settle(self) -> None:
        self._recorder.tick(bool(self._watches))
        self._recorder.check_deadlines(
            self._table.deadline_timer_period() if self._watches else None
        )
        self._overhead.count_processes(self._watches.values())

    def _execed(self, watch: Watch, when: int) -> None:
        if watch.has_goroutines:
            self._dispatcher.end_coroutines(watch.pid, when)
        if not watch.lasting:
            # The kernel ends the calls that were going on a little after it tells of the exec.
            asyncio.get_running_loop().call_later(0.05, self._end, watch)

    def _end(self, watch: Watch) -> None:
        if watch.ended:
            return
        self.processes.read()
        self._dispatcher.drain()
        if watch.whole and not watch.image.awaits_exec:
            self._dispatcher.report_process(
                watch.pid, watch.image.files, watch.resource, self._max_spans
            )
        if watch.has_goroutines and not watch.image.is_alive():
            self._dispatcher.end_coroutines(watch.pid, time.monotonic_ns())
        elif watch.has_goroutines:
            self._left_goroutines[watch.pid] = time.monotonic()
        watch.stop()
        del self._watches[watch.pid]
        asyncio.get_running_loop().remove_reader(watch.image.pidfd)
        self._dispatcher.process_gone(watch.pid)
        self._flight_recorder.record(watch.pid, False)
        self._hardware.remove_process(watch.pid)
        self._spawn(watch.close())
        self._settle()
        self.processes.on_end(watch.pid)

    async def measure(self, pid: int, trigger: Trigger, seconds: float) -> Measurement:
        """Attaches the trigger for a while, alone, and exports nothing."""
        counted = replace(trigger, still_running_after=None, exit_probe=ExitProbe.SITES)
        self.define(counted)
        self._table.mute(slot := self._table.by_name[trigger.name])
        try:
            if failures := await self.watch(pid, [trigger.name], dict):
                raise failures[trigger.name]
            if not (watch := self._watches.get(pid)):
                raise TailsnapError(f"process {pid} has exited", reason="no_process")
            watch.measuring = True
            attachment = watch.attachments[slot]
            self._overhead.usage(watch, attachment)
            await asyncio.sleep(seconds)
            return self._overhead.predict(attachment, self._overhead.usage(watch, attachment))
        finally:
            await self.watch(pid, [], dict)

    async def _keep_reviewing(self) -> None:
        while True:
            self._heartbeat = time.monotonic()
            self._metrics.set(catalogue.RING_BYTES, self._ring_bytes + self._hardware.ring_bytes)
            for watch in self._overhead.review(self._watches.values()):
                self._spawn(self._reconcile(watch))
            self._forget_left_goroutines()
            attachments = sum(len(watch.attachments) for watch in self._watches.values())
            await asyncio.sleep(min(max(_REVIEW_SECONDS, attachments / _REVIEWED_A_SECOND), 10))

    def _forget_left_goroutines(self) -> None:
        for pid, when in list(self._left_goroutines.items()):
            if time.monotonic() - when > _CLOSING_SECONDS and not self.probe_thread.backlog:
                del self._left_goroutines[pid]
                if not (pid in self._watches and self._watches[pid].follows_goroutines):
                    self._probing.programs.strands.forget_coroutines(pid)

    def _spawn(self, work: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        task = asyncio.create_task(work)
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)
        return task
