"""Takes each report, in the call tracker's order, through the decoder to the outputs."""

import asyncio
import logging
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import TypeVar

from ...exporters import metrics as catalogue
from ...exporters.attributes import CAUSE_KIND
from ...exporters.metrics import Metrics
from ...exporters.model import Trace
from ...exporters.outputs import Outputs
from ..config.settings import CaptureSettings
from ..errors import TailsnapError
from ..explain.paths import KINDS, UNKNOWN
from ..hardware.choice import Choice
from ..model.interpreter import Query
from ..model.normal import MAX_NORMAL_PATHS, NormalCall
from ..model.profile import DecodeResult, Summary
from ..model.snapshot import Snapshot
from ..sandbox.worker import Worker
from ..tree.root_span import bare_trace
from .capture import Capture, as_recorded
from .debug_perf import keep_snapshot
from .ledger import Ledger
from .normal_calls import NormalCalls
from .tracking import events, steps
from .tracking.events import Report

log = logging.getLogger(__name__)
T = TypeVar("T")

_SECONDS = 30  # to decode a snapshot, and one more for each megabyte


class Reports:
    def __init__(
        self,
        ledger: Ledger,
        worker: Worker,
        choice: Choice,
        settings: CaptureSettings,
        outputs: Outputs,
        metrics: Metrics,
        before_decode: Callable[[], object],
    ) -> None:
        self.enough = asyncio.Event()  # --count is reached
        self.has_failed = False  # to queue or decode a report, even one outside the ledger
        self.normal_calls = NormalCalls(self._learn)
        self._ledger = ledger
        self._worker = worker
        self._choice = choice
        self._settings = settings
        self._outputs = outputs
        self._metrics = metrics
        self._before_decode = before_decode
        self._captures: dict[Report, Capture] = {}
        self._task: asyncio.Task[None] | None = None
        self._giving_up = False

    def add(self, report: Report, capture: Capture) -> None:
        if self._ledger.on(events.Collected(report, capture.size)):
            log.warning("the decoder is too far behind, and a process's snapshot is dropped")
            self.has_failed = True
            return
        self._captures[report] = capture
        capture.files.retain()
        if not self._task or self._task.done():
            self._task = asyncio.create_task(self._work())

    def process_gone(self, pid: int) -> None:
        self.normal_calls.process_gone(pid)
        if not self._task or self._task.done():
            self.normal_calls.release_gone()

    async def flush(self, seconds: float | None) -> None:
        """What is not decoded by then goes out as its root span alone."""
        if self._task and (await asyncio.wait([self._task], timeout=seconds))[1]:
            log.warning("no time to decode the last snapshots: exporting their root spans alone")
            self._giving_up = True
            self._worker.interrupt()
            await self._task

    async def _work(self) -> None:
        await self._serve_slow_calls()
        while await self.normal_calls.catch_up():
            await self._serve_slow_calls()

    async def _serve_slow_calls(self) -> None:
        while work := self._ledger.on(events.DecoderIdle()):
            for step in work:
                assert isinstance(step, steps.Check | steps.Decode | steps.Discard)
                capture = self._captures.pop(step.report)
                with capture.files:
                    if not isinstance(step, steps.Discard):
                        await self._serve(step, capture)

    async def _serve(self, step: steps.Check | steps.Decode, capture: Capture) -> None:
        report = step.report
        try:
            snapshot, overwritten = await self._snapshot(capture)
            if isinstance(step, steps.Check):
                confirmed = await self._confirm(snapshot, capture)
                if steps.Decode(report) not in self._ledger.on(events.Checked(report, confirmed)):
                    return
            self._metrics.add(catalogue.LOST_RECORDS, overwritten, reason="ring_overwritten")
            normal = await self.normal_calls.for_slow_call(capture)
            decode = partial(self._decode, snapshot, capture, normal)
            decoded, failed = await self._worker.in_thread(decode)
            self.has_failed |= failed
            self._export(report, capture, decoded, failed)
        except Exception as error:
            log.error("internal error, and a trace is lost: %r", error)
            self.has_failed = True
            self._ledger.on(events.Failed(report))

    async def _snapshot(self, capture: Capture) -> tuple[Snapshot, int]:
        self._before_decode()
        regions = (*capture.files.regions, *capture.records.holders.regions)
        kernel = self._settings.include_kernel
        snapshot, overwritten = await self._worker.in_thread(
            lambda: capture.snapshot(self._choice, kernel, regions)
        )
        live = capture.files.interpreter
        snapshot = replace(snapshot, interpreter=live.loaded if live else None)
        return as_recorded(snapshot), overwritten

    def _with_answers(self, snapshot: Snapshot, capture: Capture) -> Snapshot:
        """So that it decodes the same without its process."""
        if loaded := snapshot.interpreter:
            with suppress(TailsnapError):  # the decoding that follows tells of it
                answers = self._ask("answers", tuple[tuple[Query, bytes], ...], capture, snapshot)
                return replace(snapshot, interpreter=replace(loaded, answers=answers))
        return snapshot

    async def _learn(self, normal: NormalCall, samples: Sequence[Capture]) -> NormalCall:
        """A failure costs only these samples."""
        options = self._settings.include_kernel, self._settings.all_frames
        try:
            snapshots = [await self._snapshot(sample) for sample in samples]
            whole = [snapshot for snapshot, overwritten in snapshots if not overwritten]
            ask = partial(self._ask, "learn", NormalCall, samples[0], normal, whole, *options)
            learnt = await self._worker.in_thread(ask)
        except Exception as error:
            log.debug("fast calls could not be decoded: %r", error)
            self._metrics.add(catalogue.DECODE_ERRORS, len(samples), reason="normal_call")
            return normal
        return replace(learnt, paths=learnt.paths[:MAX_NORMAL_PATHS])

    async def _confirm(self, snapshot: Snapshot, capture: Capture) -> bool:
        try:
            confirmed = await self._worker.in_thread(
                lambda: self._ask("confirm", bool, capture, snapshot)
            )
        except TailsnapError as error:
            self._metrics.add(catalogue.DECODE_ERRORS, reason=error.reason)
            if not self._giving_up:
                log.warning("a call could not be confirmed, and is left out: %s", error.cause)
            return False
        if not confirmed and capture.on_refuted:
            capture.on_refuted()
        return confirmed

    def _ask(self, job: str, returns: type[T], capture: Capture, *arguments: object) -> T:
        if self._giving_up:
            raise TailsnapError("Tailsnap was stopping", reason="shutdown")
        files, seconds = capture.files, _SECONDS + (capture.size >> 20)
        return self._worker.call(job, returns, files, *arguments, seconds=seconds)

    def _decode(
        self, snapshot: Snapshot, capture: Capture, normal: NormalCall
    ) -> tuple[DecodeResult, bool]:
        """Also returns whether it failed."""
        settings = self._settings
        try:
            if settings.debug_perf and not self._giving_up:
                snapshot = self._with_answers(snapshot, capture)
                keep_snapshot(
                    settings.working_directory,
                    snapshot,
                    lambda: self._ask("events_text", str, capture, snapshot),
                )
            options = capture.max_spans, settings.include_kernel, settings.all_frames
            decoded = self._ask("decode", DecodeResult, capture, snapshot, *options, normal)
            if snapshot.call and len(decoded.traces) != 1:
                raise TailsnapError("the decoder gave no trace", reason="worker_failed")
        except TailsnapError as error:
            if not self._giving_up:
                log.warning("a snapshot could not be decoded: %s", error.cause)
            bare = bare_trace(snapshot, error.cause)
            summary = Summary(0.0, snapshot.call.counts if snapshot.call else {})
            return DecodeResult(((bare, summary),), {error.reason: 1}), True
        return decoded, False

    def _export(
        self, report: Report, capture: Capture, decoded: DecodeResult, failed: bool
    ) -> None:
        def done(result: str) -> None:
            self._ledger.on(events.Exported(report, result))

        for reason, count in decoded.errors.items():
            self._metrics.add(catalogue.DECODE_ERRORS, count, reason=reason)
        resource = capture.resource()
        for step in self._ledger.on(events.Decoded(report, failed)):
            if isinstance(step, steps.Stop):
                self.enough.set()
            elif isinstance(step, steps.Export) and step.trigger is not None:
                [(trace, summary)] = decoded.traces
                self._measure(step.trigger, trace, summary)
        trigger = capture.call.trigger if capture.call else None
        for trace, _ in decoded.traces:
            self._outputs.submit(replace(trace, resource=resource), trigger, done)

    def _measure(self, trigger: str, trace: Trace, summary: Summary) -> None:
        kind = str(trace.root.attributes.get(CAUSE_KIND))
        kind = kind if kind in KINDS else UNKNOWN  # the worker is not trusted with a label
        self._metrics.add(catalogue.SLOW_CALL_CAUSES, trigger=trigger, kind=kind)
        self._metrics.set(catalogue.CAPTURE_COVERAGE_RATIO, summary.coverage, trigger=trigger)
        for counter in self._choice.counters:
            count = summary.counts.get(counter.name, 0)
            self._metrics.add(catalogue.EVENTS, count, trigger=trigger, event=counter.name)
