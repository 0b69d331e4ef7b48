"""Hands each trace to every output that was asked for."""

import logging
import math
import sys
import time
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from types import TracebackType
from typing import TYPE_CHECKING, Self

from . import attributes as names
from .delivery import DELIVERED, FAILED, PARTIAL, QUEUE_FULL, SPOOLED, Deliveries, Job
from .envelope import pack
from .errors import SettingsError
from .exemplars import note_exemplar
from .lane import PATIENCE, Lane
from .metrics import Metrics
from .model import Trace
from .otlp.endpoints import resolve_endpoints
from .report.groups import CauseTally
from .resource import Resources
from .settings import ExportSettings
from .trace_context import parse_traceparent
from .trace_file import TraceFile, encoder_for, is_page
from .trouble import Trouble

if TYPE_CHECKING:
    from .page.file import PageFile

__all__ = ["ExportSettings", "Outputs", "check_settings"]

logger = logging.getLogger(__name__)

FLUSH_LIMIT = 15.0  # with the last metrics, well within the 30 s that Kubernetes allows


def check_settings(settings: ExportSettings) -> None:
    """Raises SettingsError for what is plainly wrong, without touching any output."""
    for path in settings.outputs:
        if not is_page(path):
            encoder_for(path)
        elif settings.daemon:
            raise SettingsError(
                f"the agent cannot write the page {path}, as a page is written once, at the end",
                "Write a .jsonl, and make a page of it: tailsnap report FILE.jsonl -o FILE.html",
            )
    traces, _ = resolve_endpoints(settings.otlp_endpoint, settings.otlp_protocol)
    if settings.spool_directory and not traces:
        raise SettingsError(
            "the spool keeps traces for an OTLP receiver, but there is no endpoint",
            "Give an OTLP endpoint, or write the traces to an output file.",
        )


class Outputs:
    """Each output has a queue and a thread, so that none can hold up another, or the caller."""

    def __init__(
        self, settings: ExportSettings, metrics: Metrics, tally: CauseTally | None = None
    ) -> None:
        self._settings = settings
        self._tally = tally
        self._metrics = metrics
        self._deliveries = Deliveries(metrics)
        self._entrances: list[Lane] = []
        self._patience: dict[Lane, float] = {}
        self._hurry: list[Callable[[], None]] = []
        self._warned_of_traceparent = False

    def __enter__(self) -> Self:
        settings = self._settings
        check_settings(settings)
        self._resources = Resources(settings.daemon)
        with ExitStack() as self._stack:
            opened: set[tuple[int, int]] = set()
            for path in settings.outputs:
                self._open_file(path, opened)
            has_ids = self._open_otlp()
            if settings.waterfall:
                self._open_terminal(has_ids)
            self._stack = self._stack.pop_all()
        return self

    def __exit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        traceback: TracebackType | None,
    ) -> None:
        since = time.monotonic()
        unhurried = self._settings.lossless and kind is not KeyboardInterrupt
        try:
            for hurry in self._hurry:
                hurry()
            for lane, patience in self._patience.items():
                if unhurried:
                    lane.drain(time.monotonic(), patience)
                else:
                    lane.drain(since, PATIENCE, FLUSH_LIMIT)
        finally:
            self._stack.__exit__(kind, error, traceback)
        if self.lost:
            logger.warning("%s did not reach every output", _traces(self.lost))
        if spooled := self._deliveries.results[SPOOLED]:
            logger.warning("%s left in the spool for the next start", _traces(spooled))

    @property
    def lost(self) -> int:
        """How many traces an output has dropped, in whole or in part."""
        return sum(self._deliveries.results[result] for result in (PARTIAL, FAILED, QUEUE_FULL))

    def submit(
        self, trace: Trace, trigger: str | None, done: Callable[[str], None] | None = None
    ) -> None:
        """Calls `done` once, with the worst result, when every output is done.

        It may run on any thread, this one included, and as late as the end of an outage.
        """
        self._check_traceparent(trace.traceparent)
        if self._tally:
            self._tally.add(trace)
        reporters = self._deliveries.open(max(1, len(self._entrances)), done)
        if not self._entrances:
            reporters[0](DELIVERED)
            return
        try:
            payload = pack(replace(trace, resource=self._resources.of_traced(trace.resource)))
        except Exception:
            for finish in reporters:
                finish(FAILED)
            raise
        if trigger is not None:
            note_exemplar(self._metrics, trigger, trace.root, payload)
        for lane, finish in zip(self._entrances, reporters, strict=True):
            lane.put(Job(trigger, payload, finish))

    def _check_traceparent(self, text: str) -> None:
        if text and not self._warned_of_traceparent and not parse_traceparent(text):
            self._warned_of_traceparent = True
            logger.warning(
                "a call's traceparent is not a W3C trace context, so its trace stands alone; "
                "such root spans have the attribute %s",
                names.INVALID_TRACEPARENT,
            )

    def _lane(
        self, deliver: Callable[[Job, Lane], None], trouble: Trouble, patience: float = math.inf
    ) -> Lane:
        """`patience` is for a lossless source: a pager may keep it waiting, a dead receiver not."""
        settings = self._settings
        lane = Lane(deliver, trouble, self._metrics, settings.queue_size, settings.lossless)
        self._stack.callback(lane.close)
        # Later lanes first: the spool feeds the sender, and the terminal should not wait for it.
        self._patience = {lane: patience, **self._patience}
        return lane

    def _open_file(self, path: Path, opened: set[tuple[int, int]]) -> None:
        trouble = Trouble(self._metrics, "file", str(path), "disk_full", "write_failed")
        file: TraceFile | PageFile
        if is_page(path):
            from .page import file as page

            file = self._stack.enter_context(page.PageFile(path, keep_partial=True))
        else:
            file = self._stack.enter_context(TraceFile(path, self._settings.daemon, trouble))
        if file.identity in opened:
            raise SettingsError(f"the output {path} is given twice", "Name each file once.")
        opened.add(file.identity)
        self._entrances.append(self._lane(lambda job, _: file.deliver(job), trouble))

    def _open_terminal(self, show_ids: bool) -> None:
        from .terminal.output import Terminal

        trouble = Trouble(self._metrics, "terminal", "the terminal")
        stream = sys.stdout if self._settings.waterfall_to_stdout else sys.stderr
        terminal = Terminal(stream, show_ids, trouble, self._settings.all_frames)
        self._entrances.append(self._lane(lambda job, _: terminal.deliver(job), trouble))

    def _open_otlp(self) -> bool:
        settings = self._settings
        traces, metrics = resolve_endpoints(settings.otlp_endpoint, settings.otlp_protocol)
        if metrics:
            from .otlp.metric_pusher import MetricPusher

            # Entered first, so that its last push comes after the last trace has its outcome.
            pusher = MetricPusher(metrics, self._metrics, self._resources.of_tailsnap())
            self._stack.enter_context(pusher)
        if not traces:
            return False

        from .otlp.span_sender import SpanSender
        from .spool import Spool

        spool = None
        if settings.spool_directory:
            spool = Spool(settings.spool_directory, settings.spool_size, self._metrics)
            self._stack.enter_context(spool)
        sender = self._stack.enter_context(SpanSender(traces, spool, self._metrics))
        sending = entrance = self._lane(sender.deliver, sender.trouble, PATIENCE)
        self._hurry.append(sender.hurry)
        if spool:
            for job in spool.recover():
                sending.put(job)
            entrance = self._lane(lambda job, _: sending.put(spool.keep(job)), spool.trouble)
        self._entrances.append(entrance)
        return True


def _traces(count: int) -> str:
    return "1 trace" if count == 1 else f"{count:,} traces"
