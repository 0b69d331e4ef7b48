"""Traces as the configuration file says, and goes on doing so as the file changes."""

import asyncio
import logging
import signal
import time
from contextlib import AsyncExitStack, ExitStack
from pathlib import Path

from ...exporters.errors import SettingsError
from ...exporters.health import HealthServer
from ...exporters.metrics import CONFIG_VALID, KUBERNETES_CONNECTED, Metrics
from ..config.annotation import ANNOTATION
from ..config.configuration import Configuration
from ..config.settings import MAX_TRIGGERS
from ..descriptors import DescriptorWatch
from ..errors import TailsnapError
from ..log_writer import publish_dropped_lines
from ..targets.node import blind_spots, in_cluster, node_name
from ..targets.pod import Pods
from ..targets.pod_rules import PodTriggers, grant_triggers
from .configuration_file import ConfigurationFile
from .pipeline import Pipeline, open_pipeline

logger = logging.getLogger(__name__)

_POLL_SECONDS = 1.0
_STUCK_SECONDS = 60.0


class Daemon:
    def __init__(self, path: Path) -> None:
        self._file = ConfigurationFile(path)
        self._configuration = self._file.load()
        self._metrics = Metrics()
        publish_dropped_lines(self._metrics)
        self._pods = Pods()
        self._requests: dict[str, PodTriggers] = {}
        self._names: set[str] = set()
        self._blind_spots: list[TailsnapError] = []
        self._tasks = asyncio.TaskGroup()
        self._wake = asyncio.Event()
        self._heartbeat = time.monotonic()
        self._hung_up = False
        self._stopping = False
        self._serving = ExitStack()
        self._address: str | None = None
        self._tracing = AsyncExitStack()
        self._pipeline: Pipeline | None = None

    async def run(self) -> None:
        """Until SIGTERM or SIGINT; then detaches and flushes."""
        for number in (signal.SIGHUP, signal.SIGINT, signal.SIGTERM):
            asyncio.get_running_loop().add_signal_handler(number, self._on_signal, number)
        try:
            with self._serving:
                async with self._tasks, self._tracing:
                    await self._serve()
        except ExceptionGroup as group:
            error: Exception = group
            while isinstance(error, ExceptionGroup):
                error = error.exceptions[0]
            raise error from None
        logger.info("stopped")

    async def _serve(self) -> None:
        pod_watch = self._tasks.create_task(self._watch_pods())
        self._metrics.set(CONFIG_VALID, 1)
        await self._apply(self._configuration)
        logger.info("started", extra={"triggers": len(self._configuration.rules)})
        descriptors = DescriptorWatch()
        while not self._stopping:
            descriptors.check()
            self._heartbeat = time.monotonic()
            self._wake.clear()
            if self._hung_up or await self._file.has_changed():
                self._hung_up = False
                await self._reload()
            timer = asyncio.get_running_loop().call_later(_POLL_SECONDS, self._wake.set)
            await self._wake.wait()
            timer.cancel()
        logger.info("detaching and flushing")
        pod_watch.cancel()
        await self._stop_tracing()

    def _on_signal(self, number: int) -> None:
        if number == signal.SIGHUP:
            self._hung_up = True
        else:
            self._stopping = True
        self._wake.set()

    async def _reload(self) -> None:
        running = self._configuration
        try:
            await self._apply(await self._file.reload())
        except (TailsnapError, SettingsError, OSError) as error:
            logger.error("keeping the last good configuration: %s", error)
            self._metrics.set(CONFIG_VALID, 0)
            await self._apply(running)
        else:
            self._metrics.set(CONFIG_VALID, 1)
            logger.info("reloaded", extra={"triggers": len(self._configuration.rules)})

    async def _apply(self, configuration: Configuration) -> None:
        """Restarts only what runs with other settings than these."""
        blind = blind_spots(configuration)
        for spot in blind:
            if str(spot) not in map(str, self._blind_spots):
                logger.warning("%s", spot)
        self._blind_spots = blind

        if (address := configuration.metrics_address) != self._address:
            self._address = None
            self._serving.close()  # first, as the new address may overlap it
            if address:
                server = HealthServer(address, self._metrics, self._is_healthy, self._is_ready)
                self._serving.enter_context(server)
                logger.info("serving metrics on %s", address, extra={"port": server.port})
            self._address = address

        settings = configuration.capture, configuration.export
        if self._pipeline and self._pipeline.settings != settings:
            logger.info("capture or export settings changed: detaching, to attach again")
            await self._stop_tracing()
        if not self._pipeline:
            opening = open_pipeline(*settings, self._metrics, self._tasks)
            self._pipeline = await self._tracing.enter_async_context(opening)
        self._configuration = configuration
        self._assign()

    async def _stop_tracing(self) -> None:
        self._pipeline = None
        await self._tracing.aclose()

    def _assign(self) -> None:
        if not self._pipeline:
            return
        rules, policy = self._configuration.rules, self._configuration.annotations
        requests = grant_triggers(self._pods, policy, MAX_TRIGGERS - len(rules), self._requests)
        for uid, request in requests.items():
            if request.refusal and request != self._requests.get(uid):
                logger.warning(
                    "ignoring %s: %s", ANNOTATION, request.refusal, extra={"pod": request.pod}
                )
        self._requests = requests
        granted = (rule for request in requests.values() for rule in request.granted)
        rules = (*rules, *granted)
        self._pipeline.assignments.update(rules, self._pods)
        names = {rule.trigger.name for rule in rules}
        for name in self._names - names:  # which a tracer that has just started never knew
            self._metrics.forget(name)
        self._names = names

    async def _watch_pods(self) -> None:
        if not in_cluster():
            return
        from ..targets.pod_watch import watch_pods

        self._on_connected(False)
        await watch_pods(node_name(), self._on_pods, self._on_connected)

    def _on_pods(self, pods: Pods) -> None:
        self._pods = pods
        self._assign()

    def _on_connected(self, connected: bool) -> None:
        self._metrics.set(KUBERNETES_CONNECTED, int(connected))

    # These two run on the server's threads.

    def _is_healthy(self) -> bool:
        pipeline = self._pipeline
        is_turning = time.monotonic() - self._heartbeat < _STUCK_SECONDS
        return is_turning and (pipeline is None or pipeline.tracer.review.is_recent())

    def _is_ready(self) -> bool:
        pipeline = self._pipeline
        return pipeline is not None and pipeline.assignments.ready and self._is_healthy()
