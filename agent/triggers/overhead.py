"""Measures what each trigger costs each process, and carries out the budget's decisions."""

import logging
import time
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from weakref import WeakKeyDictionary, WeakSet

from ...exporters import metrics as catalogue
from ..capture.following import Following
from ..config.settings import ExitProbe
from .attachment import Attachment
from .budget import Action, Budget, Usage
from .costs import Costs
from .debug_registers import why_wanted
from .overdue import why_not_overdue
from .services import Services
from .sites import entry_site
from .table import SHORTEST_OVERDUE
from .watch import Watch
from .watches import count_processes

log = logging.getLogger(__name__)

_SHORTEST_WINDOW = 500_000_000


@dataclass(frozen=True, slots=True)
class Measurement:
    calls_per_second: float
    overhead: float  # a share of one core
    overdue_overhead: float


@dataclass(frozen=True, slots=True)
class _Reading:
    time: int
    cost: float
    calls: int
    slow_calls: int


class Overhead:
    def __init__(self, services: Services, following: Following, costs: Costs) -> None:
        self._services = services
        self._following = following
        self._costs = costs
        self._readings: WeakKeyDictionary[Attachment, _Reading] = WeakKeyDictionary()
        self._budgets: WeakKeyDictionary[Attachment, Budget] = WeakKeyDictionary()
        self._own_breakpoints: WeakSet[Watch] = WeakSet()

    def usage(self, watch: Watch, attachment: Attachment) -> Usage:
        """Since the last time that this was asked. The runtime's probes count for each trigger."""
        kernel = self._services.programs.attachments
        own = kernel.hits(watch.pid, attachment.definition.index)
        shared = self._costs.of(kernel.runtime_hits(watch.pid))
        cost = self._costs.of(own) + shared + self._services.tracepoints.cost_to_node(attachment)
        now = _Reading(time.monotonic_ns(), cost, own.calls, own.slow_calls)
        before = self._readings.get(attachment)
        if not before or before.time < attachment.since:
            before = _Reading(attachment.since, shared, 0, 0)
        self._readings[attachment] = now
        elapsed = now.time - before.time
        return Usage(
            max(0, now.cost - before.cost) / elapsed,
            max(0, now.calls - before.calls) / elapsed * 1e9,
            max(0, now.slow_calls - before.slow_calls) / elapsed * 1e9,
        )

    def predict(self, attachment: Attachment, usage: Usage) -> Measurement:
        if why_not_overdue(attachment):
            return Measurement(usage.calls, usage.ratio, usage.ratio)
        arguments = attachment.trigger.arguments
        cheap = all(entry_site(each.placement, arguments).emulated for each in attachment.starts)
        entry = self._costs.emulated if cheap else self._costs.stepped
        return Measurement(usage.calls, usage.ratio, min(usage.ratio, usage.calls * entry / 1e9))

    def review(self, watches: Mapping[int, Watch]) -> list[Watch]:
        """Returns the watches whose probes have to change."""
        changed = {}
        worst: dict[str, float] = defaultdict(float)
        for watch in watches.values():
            for attachment in () if watch.request.measuring else watch.attachments.values():
                # Over a shorter time, one burst would look like a flood.
                settled = 0 < attachment.since < time.monotonic_ns() - _SHORTEST_WINDOW
                if not settled and not attachment.paused:
                    continue
                usage = self.usage(watch, attachment) if attachment.since else Usage(0, 0, 0)
                name = attachment.trigger.name
                worst[name] = max(worst[name], usage.ratio)
                if self._act(watch, attachment, usage):
                    changed[watch.pid] = watch
        for name in self._services.table.by_name:
            self._services.metrics.set(catalogue.TRIGGER_OVERHEAD_RATIO, worst[name], trigger=name)
        count_processes(self._services, watches)
        return list(changed.values())

    def _keeps_off(self, watch: Watch) -> bool:
        """Whether `auto` must leave the process's debug registers alone. Once seen, for good."""
        if watch not in self._own_breakpoints:
            opens = any(each.opens_perf_events for each in watch.start_up.habits.values())
            if why := "its code opens perf events" if opens else why_wanted(watch.pid):
                self._own_breakpoints.add(watch)
                news = "process %d may use hardware breakpoints (%s), so every return is probed"
                log.warning(news, watch.pid, why, extra={"pid": watch.pid})
        return watch in self._own_breakpoints

    def _act(self, watch: Watch, attachment: Attachment, usage: Usage) -> bool:
        trigger = attachment.trigger
        budget = self._budgets.setdefault(attachment, Budget(trigger.limits.overhead))
        auto = trigger.exit_probe is ExitProbe.AUTO
        too_short = (attachment.definition.threshold or 0) < SHORTEST_OVERDUE  # a learned one fell
        unfit = too_short or attachment.has_false_matches
        if auto and attachment.overdue and (unfit or self._keeps_off(watch)):
            action: Action | None = Action.SITES
        else:
            may = auto and not attachment.overdue and not attachment.has_false_matches
            may = may and budget.is_exceeded(usage) and not why_not_overdue(attachment)
            may = may and not self._keeps_off(watch)
            action = budget.judge(usage, time.monotonic(), may_go_overdue=may)
        if action is None:
            return False
        cost = f"{usage.calls:,.0f} calls a second cost {usage.ratio:.1%} of a core"
        if action in (Action.OVERDUE, Action.DETACH):
            self._services.metrics.add(
                catalogue.TRIGGER_BACKOFFS, trigger=trigger.name, action=action.value
            )
        if action is Action.OVERDUE:
            attachment.set_overdue(True)
            self._following.arm_all(watch.pid, attachment.definition.index)
            level, news = logging.WARNING, f"{cost}; now timing only calls that near the threshold"
            news += ", each with one of its thread's four hardware breakpoints"
        elif action is Action.SITES:
            attachment.set_overdue(False)
            level, news = logging.INFO, "timing every call again"
        elif action is Action.DETACH:
            attachment.pause()
            level, news = logging.WARNING, f"{cost}, over budget; detached for {budget.pause:.0f} s"
        else:
            attachment.resume()
            level, news = logging.INFO, "attaching again"
        fields = {"trigger": trigger.name, "pid": watch.pid, "action": action.value}
        log.log(level, "%s in %d: %s", trigger.name, watch.pid, news, extra=fields)
        return True
