"""The tracer with its outputs: everything that the `capture` and `export` sections decide."""

import asyncio
import logging
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass

from ...exporters.metrics import Metrics
from ...exporters.otlp.endpoints import resolve_endpoints
from ...exporters.outputs import ExportSettings, Outputs
from ..config.settings import CaptureSettings
from ..session.tracer import Tracer
from .assignments import Assignments

logger = logging.getLogger(__name__)


@dataclass(frozen=True, slots=True)
class Pipeline:
    settings: tuple[CaptureSettings, ExportSettings]
    tracer: Tracer
    assignments: Assignments


@asynccontextmanager
async def open_pipeline(
    capture: CaptureSettings, export: ExportSettings, metrics: Metrics, tasks: asyncio.TaskGroup
) -> AsyncIterator[Pipeline]:
    """Leaving it detaches, and then flushes."""
    if not export.outputs and not resolve_endpoints(export.otlp_endpoint, export.otlp_protocol)[0]:
        logger.warning("traces go nowhere\n  Set export.otlp_endpoint or export.output.")
    async with AsyncExitStack() as stack:
        outputs = stack.enter_context(Outputs(export, metrics))
        tracer = await stack.enter_async_context(Tracer(capture, outputs, metrics))
        assignments = Assignments(tracer)
        stack.enter_context(tracer.events.subscription(assignments.on_event))
        task = tasks.create_task(assignments.run())
        try:
            yield Pipeline((capture, export), tracer, assignments)
        finally:
            task.cancel()
            await asyncio.wait([task])
