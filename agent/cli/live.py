"""What `run` and `attach` share: one tracing session in the foreground."""

import asyncio
import logging
from collections.abc import AsyncIterator, Awaitable, Iterable, Mapping
from contextlib import ExitStack, asynccontextmanager

from ...exporters import metrics as catalogue
from ...exporters.metrics import Metrics
from ...exporters.outputs import Outputs
from ...exporters.report.groups import CauseTally
from ...exporters.terminal.causes import top_causes
from ..capture.tracking.steps import Loss
from ..descriptors import DescriptorWatch
from ..errors import TailsnapError
from ..log_writer import publish_dropped_lines
from ..session.tracer import Tracer
from ..triggers.family import FORK_PAUSE_SECONDS, Family
from ..triggers.kinds import kind_of
from ..triggers.search import NOT_LOADED
from .options import TraceOptions

log = logging.getLogger(__name__)

_OUTSIDE_THE_LEDGER = {
    Loss.CALL_UNCONFIRMED: "left out, because their stacks did not confirm that they were slow",
    Loss.SECOND_REPORT: "ends of calls reported as still running that were dropped",
}


class Session:
    def __init__(self, options: TraceOptions, tracer: Tracer) -> None:
        self.tracer = tracer
        names = [trigger.name for trigger in options.triggers]
        self.family = Family(tracer.lifetimes, tracer.services.thread, names)
        self.interrupted = asyncio.Event()
        self.ready = False
        self.has_lost_traces = False  # known once it has ended
        self._duration = options.duration

    def check(self, failures: Iterable[Mapping[str, TailsnapError]]) -> None:
        """Raises for a trigger that fails in every process. One that fails in some is a warning."""
        each_process = list(failures)
        for name, error in {n: e for each in each_process for n, e in each.items()}.items():
            if error.reason != NOT_LOADED and all(name in each for each in each_process):
                raise error
            log.warning("%s", error)
        self.ready = True

    async def wait(self, *others: Awaitable[object]) -> None:
        """Until Ctrl-C, --count, --duration or one of `others`."""
        stops = (self.interrupted.wait(), self.tracer.reports.enough.wait(), *others)
        tasks = [asyncio.ensure_future(stop) for stop in (*stops, _watch_descriptors())]
        timeout = self._duration / 1e9 if self._duration else None
        await asyncio.wait(tasks, timeout=timeout, return_when=asyncio.FIRST_COMPLETED)
        for task in tasks:
            task.cancel()


async def _watch_descriptors() -> None:
    watch = DescriptorWatch()
    while True:
        watch.check()
        await asyncio.sleep(1)


@asynccontextmanager
async def tracing(options: TraceOptions) -> AsyncIterator[Session]:
    metrics = Metrics()
    publish_dropped_lines(metrics)
    tally = CauseTally()
    with ExitStack() as stack:
        outputs = stack.enter_context(Outputs(options.export, metrics, tally))
        async with Tracer(
            options.capture,
            outputs,
            metrics,
            flush_seconds=None,
            count=options.count,
            max_spans=options.max_spans,
            event_pause=FORK_PAUSE_SECONDS,
            keeps_latencies=True,
        ) as tracer:
            for trigger in options.triggers:
                tracer.define(trigger)
            session = Session(options, tracer)
            if options.metrics_address:
                from ...exporters.health import HealthServer

                address = options.metrics_address
                stack.enter_context(
                    HealthServer(address, metrics, tracer.review.is_recent, lambda: session.ready)
                )
            try:
                with tracer.events.subscription(session.family.on_event):
                    yield session
            finally:
                session.family.stop()
            latencies = [tracer.learning.describe(each.name) for each in options.triggers]
    session.has_lost_traces = bool(
        outputs.lost
        or tracer.reports.has_failed
        or metrics.value(catalogue.CAPTURES, outcome="queue_full")
        or metrics.value(catalogue.CAPTURES, outcome="decode_failed")
        or metrics.value(catalogue.LOST_RECORDS, reason=Loss.SECOND_REPORT)
    )
    for trigger, lines in zip(options.triggers, latencies, strict=True):
        for line in lines:
            log.info("%s: %s", trigger.name, line)
        _summarise(trigger.name, metrics, timed=kind_of(trigger).is_timed)
    for reason, what in _OUTSIDE_THE_LEDGER.items():
        if count := int(metrics.value(catalogue.LOST_RECORDS, reason=reason)):
            log.info("%s: %s", what, f"{count:,}")
    timed = {trigger.name for trigger in options.triggers if kind_of(trigger).is_timed}
    for group in tally.groups():
        if group.trigger in timed:
            log.info("%s", top_causes(group))


def _summarise(name: str, metrics: Metrics, *, timed: bool) -> None:
    calls = int(metrics.value(catalogue.CALLS, trigger=name))
    slow = int(metrics.value(catalogue.SLOW_CALLS, trigger=name))
    summary = f"{name}: {calls:,} call{'s' * (calls != 1)}" + (f", {slow:,} slow" if timed else "")
    mishaps = [
        f"{series.value:,.0f} {outcome.replace('_', ' ')}"
        for (trigger, outcome), series in metrics.collect().get(catalogue.CAPTURES, {}).items()
        if trigger == name and series.value and outcome != "exported"
    ]
    log.info("%s", f"{summary} ({', '.join(mishaps)})" if mishaps else summary)
