"""Wires the parts that watch processes and take each slow call to the outputs."""

import asyncio
import logging
from collections.abc import Callable, Collection, Mapping
from contextlib import ExitStack
from functools import partial
from typing import Self

from ...exporters.metrics import Metrics
from ...exporters.model import Attributes
from ...exporters.outputs import Outputs
from ..capture.dispatcher import Dispatcher
from ..capture.ledger import Ledger
from ..capture.reports import Reports
from ..capture.tracking.tracker import CallTracker
from ..config.settings import DEFAULT_MAX_SPANS, CaptureSettings, Trigger
from ..errors import TailsnapError
from ..hardware.choice import Choice, choose
from ..sandbox.memory_limit import snapshot_memory
from ..sandbox.worker import Worker
from ..triggers.capture_view import find_trigger
from ..triggers.coroutines import AbandonedCoroutines
from ..triggers.definitions import Definitions
from ..triggers.dry_run import CostMeter
from ..triggers.events import ProcessEvents
from ..triggers.learning import Learning
from ..triggers.lifetimes import Lifetimes
from ..triggers.overhead import Overhead
from ..triggers.process_monitor import ProcessMonitor
from ..triggers.recording import RecordingControl
from ..triggers.requirements import missing_requirements
from ..triggers.review import Review
from ..triggers.tasks import Tasks
from ..triggers.watch import WatchRequest
from ..triggers.watches import Watches
from .kernel_side import KernelSide, open_kernel_side, publish_choice, starting
from .priority import run_promptly

log = logging.getLogger(__name__)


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
        max_spans: int = DEFAULT_MAX_SPANS,  # of a snapshot without a trigger
        event_pause: float = 0.1,  # between reads of the node's forks, execs and mappings
        keeps_latencies: bool = False,  # of every trigger, for `learning.describe`
    ) -> None:
        self.events = ProcessEvents()
        self._ledger = Ledger(CallTracker(count, whole_bytes=snapshot_memory()), metrics)
        self._settings = capture
        self._outputs = outputs
        self._metrics = metrics
        self._flush_seconds = flush_seconds
        self._max_spans = max_spans
        self._event_pause = event_pause
        self._keeps_latencies = keeps_latencies
        self._tasks = Tasks()
        self._chores: list[asyncio.Task[None]] = []

    async def __aenter__(self) -> Self:
        if missing := missing_requirements():
            raise missing[0]
        choice = choose(self._settings)
        with ExitStack() as stack:
            kernel = await open_kernel_side(stack, choice, self._settings, self._metrics)
            with starting("start the event loop's work"):
                self._wire(stack, choice, kernel)
            publish_choice(stack, choice, self._metrics)
            self._resources = stack.pop_all()
        for warning in choice.warnings:
            log.warning("%s", warning)
        return self

    def _wire(self, stack: ExitStack, choice: Choice, kernel: KernelSide) -> None:
        settings, metrics, ledger = self._settings, self._metrics, self._ledger
        events, tasks, table = self.events, self._tasks, Watches()
        self.services = services = kernel.services
        watches, history, hardware = table.by_pid, kernel.flight_recorder, kernel.hardware

        monitor = ProcessMonitor(
            kernel.sideband, watches, history, hardware, metrics, events, self._event_pause
        )
        decoder = stack.enter_context(Worker("decoding", idle_seconds=60))
        self.reports = Reports(
            ledger, decoder, choice, settings, self._outputs, metrics, monitor.read
        )
        dispatcher = Dispatcher(
            services.programs,
            kernel.recorder,
            hardware,
            history,
            ledger,
            self.reports,
            metrics,
            partial(find_trigger, services, watches, tasks),
        )
        recording = RecordingControl(services, watches, kernel.recorder, history, hardware)
        abandoned = AbandonedCoroutines(services, watches)
        self.lifetimes = lifetimes = Lifetimes(
            services,
            table,
            monitor,
            dispatcher,
            recording,
            abandoned,
            events,
            tasks,
            self._max_spans,
        )
        self.learning = learning = Learning(services, watches, recording, self._keeps_latencies)
        self._definitions = Definitions(services, lifetimes, dispatcher, ledger, tasks, learning)
        overhead = Overhead(services, dispatcher.following, kernel.costs)
        self.cost_meter = CostMeter(services.table, self._definitions, lifetimes, overhead)
        self.review = Review(lifetimes, overhead, abandoned, metrics, kernel.ring_bytes)

        run_promptly()
        loop = asyncio.get_running_loop()
        loop.add_reader(services.programs.events.fd, dispatcher.read)
        stack.callback(loop.remove_reader, services.programs.events.fd)
        stack.enter_context(events.subscription(lifetimes.on_event))
        stack.enter_context(monitor)
        self._chores.append(asyncio.create_task(self.review.run()))
        self._chores.append(asyncio.create_task(kernel.keep_up(monitor.read)))
        self._chores.append(asyncio.create_task(learning.run()))
        stack.callback(self.reports.normal_calls.close)
        if kernel.pt:
            draining = hardware.keep_draining(0.05 if settings.full_execution else 1)
            self._chores.append(asyncio.create_task(draining))
            self._chores.append(asyncio.create_task(hardware.keep_allotting()))

    async def __aexit__(self, *_: object) -> None:
        with self._resources:
            for chore in self._chores:
                chore.cancel()
            self.lifetimes.end_all()
            await self._tasks.finish()
            await self.reports.flush(self._flush_seconds)

    def define(self, trigger: Trigger) -> None:
        self._definitions.define(trigger)

    def forget(self, name: str) -> None:
        self._definitions.forget(name)

    async def watch(
        self, pid: int, names: Collection[str], resource: Callable[[], Attributes]
    ) -> Mapping[str, TailsnapError]:
        """Until the process calls exec, or `names` is empty. Returns why any did not attach."""
        return await self.lifetimes.watch(WatchRequest(pid, names, resource))
