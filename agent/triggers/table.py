"""The triggers that the kernel knows, and their counts."""

import itertools
import threading
import time
from dataclasses import dataclass, field

from ...bpf import layout
from ...bpf.programs import Programs
from ...exporters import metrics as catalogue
from ...exporters.metrics import Metrics
from ..capture.tracking.steps import CaptureOutcome
from ..config.settings import Trigger
from ..errors import InputError
from .kinds import kind_of
from .kinds.interface import TriggerKind

MS = 1_000_000
# Python hears of a call in time to speed up the ticks, and before the rings forget its start.
_EARLIEST_FOLLOW = 2 * MS
_LATEST_FOLLOW = 200 * MS
_SLOW_DEADLINE_TIMER = 10 * MS
# Below this threshold, Python cannot be relied on to set a breakpoint in time.
SHORTEST_OVERDUE = 5 * MS


@dataclass(eq=False)
class Definition:
    index: int
    trigger: Trigger
    kind: TriggerKind
    overdue: bool = False  # in some process
    objections: set[str] = field(default_factory=set)  # to `overdue`, so that each is said once
    choices: set[str] = field(default_factory=set)  # of hooks, likewise
    learned: int | None = None
    earlier: tuple[int | None, int] = None, 0  # the learned threshold before, and until when

    @property
    def threshold(self) -> int | None:
        """None while it is being learned, and where calls are not timed."""
        return self.learned if self.trigger.quantile else self.trigger.slower_than

    @property
    def kernel_threshold(self) -> int:
        is_learning = self.trigger.quantile and self.learned is None
        return layout.LEARNING if is_learning else self.threshold or 0

    def threshold_at(self, when: int) -> int | None:
        earlier, until = self.earlier
        return earlier if earlier is not None and when < until else self.threshold

    @property
    def follow_after(self) -> int:
        threshold = self.kernel_threshold
        if self.overdue and threshold == layout.LEARNING:
            threshold = SHORTEST_OVERDUE
        # With `overdue`, the breakpoint has to be in place before the threshold.
        nearing = threshold // 2 if self.overdue else max(threshold * 3 // 4, _EARLIEST_FOLLOW)
        return min(nearing, self.trigger.still_running_after or nearing, _LATEST_FOLLOW)


class TriggerTable:
    def __init__(self, programs: Programs, metrics: Metrics) -> None:
        self._programs = programs
        self._metrics = metrics
        self.by_name: dict[str, Definition] = {}
        self.by_index: dict[int, Definition] = {}
        # In rotation, so that a probe that is still closing never counts for a newer trigger.
        self._indexes = itertools.cycle(range(layout.MAX_TRIGGERS))
        self._lock = threading.RLock()
        self._closed = False

    def add(self, trigger: Trigger) -> Definition:
        if len(self.by_index) == layout.MAX_TRIGGERS:
            raise InputError(f"more than {layout.MAX_TRIGGERS} triggers", reason="too_many")
        index = next(i for i in self._indexes if i not in self.by_index)
        definition = Definition(index, trigger, kind_of(trigger))
        self._programs.triggers.reset(definition.index)
        self.write(definition)
        with self._lock:
            self.by_name[trigger.name] = self.by_index[definition.index] = definition
            self._publish(definition)
        return definition

    def write(self, definition: Definition) -> None:
        trigger = definition.trigger
        self._programs.triggers.configure(
            definition.index,
            threshold=definition.kernel_threshold,
            follow_after=definition.follow_after,
            per_minute=trigger.limits.traces_per_minute or 0,
            reports_hangs=trigger.still_running_after is not None,
        )

    def set_threshold(self, definition: Definition, threshold: int) -> None:
        earlier, definition.learned = definition.learned, threshold
        self.write(definition)
        definition.earlier = earlier, time.monotonic_ns()

    def calls(self, definition: Definition) -> float:
        """How many have begun, under its name."""
        with self._lock:
            self._publish(definition)
        return self._metrics.value(catalogue.CALLS, trigger=definition.trigger.name)

    def mute(self, definition: Definition) -> None:
        """Its calls are counted, but none is reported."""
        self._programs.triggers.mute(definition.index)

    def remove(self, definition: Definition) -> None:
        with self._lock:
            self._publish(definition)
            del self.by_name[definition.trigger.name], self.by_index[definition.index]

    def deadline_timer_period(self) -> int:
        periods = (
            definition.follow_after // 4
            for definition in self.by_index.values()
            if definition.overdue
        )
        return max(MS // 4, min([_SLOW_DEADLINE_TIMER, *periods]))

    def publish(self) -> None:
        """Brings the metrics up to date with the kernel. Any thread may call it."""
        with self._lock:
            if self._closed:
                return
            for definition in self.by_index.values():
                self._publish(definition)
            for reason, count in self._programs.triggers.take_losses().items():
                self._metrics.add(catalogue.LOST_RECORDS, count, reason=reason)

    def _publish(self, definition: Definition) -> None:
        news = self._programs.triggers.take_statistics(definition.index)
        rate_limited, queue_full = news.rate_limited, news.queue_full
        name, metrics = definition.trigger.name, self._metrics
        metrics.add(catalogue.CALLS, news.calls, trigger=name)
        if (threshold := definition.threshold) is None:
            metrics.unset(catalogue.THRESHOLD_SECONDS, trigger=name)
        else:
            metrics.set(catalogue.THRESHOLD_SECONDS, threshold / 1e9, trigger=name)
        metrics.add_durations(name, news.buckets[:], news.total_duration)
        with metrics.together():
            metrics.add(catalogue.SLOW_CALLS, rate_limited + queue_full, trigger=name)
            metrics.add(
                catalogue.CAPTURES, rate_limited, trigger=name, outcome=CaptureOutcome.RATE_LIMITED
            )
            metrics.add(
                catalogue.CAPTURES, queue_full, trigger=name, outcome=CaptureOutcome.QUEUE_FULL
            )

    def close(self) -> None:
        with self._lock:
            self.publish()
            self._closed = True
