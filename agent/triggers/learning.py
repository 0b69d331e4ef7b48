"""Keeps each learned threshold up to date, from the kernel's histogram of its trigger's calls."""

import asyncio
import logging
import time
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field

from ...bpf import layout
from ...exporters import metrics as catalogue
from ...exporters.terminal.words import duration
from ..config.settings import ExitProbe
from ..config.threshold import percentile_name
from ..explain.thresholds import ThresholdLearner, quantile_of
from .recording import RecordingControl
from .services import Services
from .table import SHORTEST_OVERDUE, Definition
from .watch import Watch

log = logging.getLogger(__name__)

_PAUSE, _EAGER_PAUSE = 1.0, 0.2
_MOSTLY_TIMED = 0.99


@dataclass(slots=True)
class _Measured:
    learner: ThresholdLearner | None
    read_at: float
    calls: float  # that had begun by then
    lengths: Counter[int] = field(default_factory=Counter)
    untimed: int = 0
    longest: int = 0


class Learning:
    def __init__(
        self,
        services: Services,
        watches: Mapping[int, Watch],
        recording: RecordingControl,
        measures_all: bool,
    ) -> None:
        """With `measures_all`, a trigger with a fixed threshold can be described too."""
        self._table = services.table
        self._lengths = services.programs.lengths
        self._metrics = services.metrics
        self._watches = watches
        self._recording = recording
        self._measures_all = measures_all
        self._measured: dict[Definition, _Measured] = {}
        self._has_learners = asyncio.Event()

    def add(self, definition: Definition) -> None:
        name, quantile = definition.trigger.name, definition.trigger.quantile
        if not quantile and not (self._measures_all and definition.kind.is_timed):
            return
        if not self._lengths.measure(definition.index):
            if quantile:
                news = (
                    "%s traces nothing: only %d triggers can learn a percentile. Give a duration."
                )
                log.error(news, name, layout.MAX_MEASURED_TRIGGERS)
                self._metrics.add(catalogue.ATTACH_ERRORS, trigger=name, reason="too_many")
            return
        learner = ThresholdLearner(quantile) if quantile else None
        calls = self._metrics.value(catalogue.CALLS, trigger=name)
        self._measured[definition] = _Measured(learner, time.monotonic(), calls)
        if learner and quantile:
            self._has_learners.set()
            news = "%s: learning its %s; tracing starts after %s calls"
            log.info(news, name, percentile_name(quantile), f"{learner.calls_needed:,}")

    def remove(self, definition: Definition) -> None:
        if self._measured.pop(definition, None):
            self._lengths.forget(definition.index)

    def describe(self, name: str) -> list[str]:
        """The lengths of all its calls so far, as lines for a run's summary."""
        definition = self._table.by_name[name]
        if not (measured := self._measured.get(definition)):
            return []
        self._take(definition, measured)
        lines, timed = [], measured.lengths.total()
        longest = f"max {duration(measured.longest)}"
        if timed and timed >= _MOSTLY_TIMED * (timed + measured.untimed):
            p50, p99 = (
                min(quantile_of(measured.lengths, q), measured.longest) for q in (0.5, 0.99)
            )
            lines.append(f"p50 {duration(p50)}, p99 {duration(p99)}, {longest}")
        elif timed:
            lines.append(f"{longest}; no p50 or p99, because fast calls were not timed")
        if measured.learner and definition.threshold is None:
            needed = f"{measured.learner.calls_needed:,}"
            lines.append(f"it was still learning its threshold, which takes {needed} calls")
        return lines

    async def run(self) -> None:
        """Until cancelled."""
        while await self._has_learners.wait():
            eager = [self._learn(*each) for each in self._measured.items() if each[1].learner]
            if not eager:
                self._has_learners.clear()
            await asyncio.sleep(_EAGER_PAUSE if any(eager) else _PAUSE)

    def _take(self, definition: Definition, measured: _Measured) -> Counter[int]:
        """The new calls. One whose end was not seen ended before it could be followed."""
        threshold = definition.kernel_threshold
        lengths, measured.longest = self._lengths.take(definition.index, threshold)
        if self._measures_all:
            for length, count in lengths.items():  # to three figures, so that it stays small
                measured.lengths[round(length, 3 - len(str(length)))] += count
        calls = self._table.calls(definition)
        begun, measured.calls = int(calls - measured.calls), calls
        if definition.overdue and (untimed := begun - lengths.total()) > 0:
            measured.untimed += untimed
            if self._is_overdue(definition):
                lengths[definition.follow_after] += untimed
        return lengths

    def _is_overdue(self, definition: Definition) -> bool:
        found = (watch.attachments.get(definition) for watch in self._watches.values())
        return any(each and each.overdue for each in found)

    def _learn(self, definition: Definition, measured: _Measured) -> bool:
        """Returns whether more calls would soon make a difference."""
        trigger, learner, now = definition.trigger, measured.learner, time.monotonic()
        assert learner
        assert trigger.quantile
        learner.add(lengths := self._take(definition, measured), now - measured.read_at)
        measured.read_at = now
        if learner.threshold is not None:
            is_overdue = trigger.exit_probe is ExitProbe.OVERDUE and definition.overdue
            least = max(trigger.slower_than or 0, SHORTEST_OVERDUE if is_overdue else 0)
            threshold = max(learner.threshold, least)
            if definition.threshold is None:
                found = "is" if threshold == learner.threshold else "is under the least threshold,"
                news = "%s: %s %s %s; tracing slower calls"
                name = percentile_name(trigger.quantile)
                log.info(news, trigger.name, name, found, duration(threshold))
            if threshold != definition.threshold:
                self._table.set_threshold(definition, threshold)
                if definition.overdue:
                    self._recording.time_deadlines()
        return bool(lengths) and not learner.is_settled
