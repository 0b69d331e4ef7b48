"""The triggers that the kernel knows, and their counts."""

import itertools
import threading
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


@dataclass(eq=False)
class Slot:
    index: int
    trigger: Trigger
    kind: TriggerKind
    overdue: bool = False  # in some process
    objections: set[str] = field(default_factory=set)  # to `overdue`, so that each is said once

    @property
    def follow_after(self) -> int:
        threshold = self.trigger.slower_than or 0
        # With `overdue`, the breakpoint has to be in place before the threshold.
        nearing = threshold // 2 if self.overdue else max(threshold * 3 // 4, _EARLIEST_FOLLOW)
        return min(nearing, self.trigger.still_running_after or nearing, _LATEST_FOLLOW)


class TriggerTable:
    def __init__(self, programs: Programs, metrics: Metrics) -> None:
        self._programs = programs
        self._metrics = metrics
        self.by_name: dict[str, Slot] = {}
        self.by_index: dict[int, Slot] = {}
        # In rotation, so that a probe that is still closing never counts for a newer trigger.
        self._indexes = itertools.cycle(range(layout.MAX_TRIGGERS))
        self._lock = threading.RLock()
        self._closed = False

    def add(self, trigger: Trigger) -> Slot:
        if len(self.by_index) == layout.MAX_TRIGGERS:
            raise InputError(f"more than {layout.MAX_TRIGGERS} triggers", reason="too_many")
        index = next(i for i in self._indexes if i not in self.by_index)
        slot = Slot(index, trigger, kind_of(trigger))
        self._programs.triggers.reset(slot.index)
        self.write(slot)
        with self._lock:
            self.by_name[trigger.name] = self.by_index[slot.index] = slot
            self._publish(slot)
        return slot

    def write(self, slot: Slot) -> None:
        trigger = slot.trigger
        self._programs.triggers.configure(
            slot.index,
            threshold=trigger.slower_than or 0,
            follow_after=slot.follow_after,
            per_minute=trigger.limits.traces_per_minute or 0,
            reports_hangs=trigger.still_running_after is not None,
        )

    def mute(self, slot: Slot) -> None:
        """Its calls are counted, but none is reported."""
        self._programs.triggers.mute(slot.index)

    def remove(self, slot: Slot) -> None:
        with self._lock:
            self._publish(slot)
            del self.by_name[slot.trigger.name], self.by_index[slot.index]

    def deadline_timer_period(self) -> int:
        periods = (slot.follow_after // 4 for slot in self.by_index.values() if slot.overdue)
        return max(MS // 4, min([_SLOW_DEADLINE_TIMER, *periods]))

    def publish(self) -> None:
        """Brings the metrics up to date with the kernel. Any thread may call it."""
        with self._lock:
            if self._closed:
                return
            for slot in self.by_index.values():
                self._publish(slot)
            for reason, count in self._programs.triggers.take_losses().items():
                self._metrics.add(catalogue.LOST_RECORDS, count, reason=reason)

    def _publish(self, slot: Slot) -> None:
        news = self._programs.triggers.take_statistics(slot.index)
        rate_limited, queue_full = news.rate_limited, news.queue_full
        name, metrics = slot.trigger.name, self._metrics
        metrics.add(catalogue.CALLS, news.calls, trigger=name)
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
