"""The overhead budget: what to do about a trigger that costs a process too much. Pure."""

from dataclasses import dataclass
from enum import StrEnum

# Where `auto` turns to `overdue` when no limit is set.
DEFAULT_BUDGET = 0.02
FIRST_PAUSE = 10.0  # seconds
LONGEST_PAUSE = 600.0
_CALM_SECONDS = 60.0


class Action(StrEnum):
    OVERDUE = "overdue"
    SITES = "sites"
    DETACH = "detached"
    RETRY = "retry"


@dataclass(frozen=True, slots=True)
class Usage:
    """Over the latest interval."""

    ratio: float  # of one core
    calls: float  # a second
    slow_calls: float


@dataclass(slots=True)
class Budget:
    limit: float | None
    resume_at: float | None = None
    pause: float = 0
    _was_over: bool = False
    _affordable_calls: float = 0  # a second, with `sites`; 0 unless it switched away from that
    _busy_at: float = 0

    def is_exceeded(self, usage: Usage) -> bool:
        return usage.ratio > (self.limit or DEFAULT_BUDGET)

    def judge(self, usage: Usage, now: float, *, may_go_overdue: bool) -> Action | None:
        if self.resume_at is not None:
            if now < self.resume_at:
                return None
            self.resume_at, self._busy_at = None, now
            return Action.RETRY
        budget = self.limit or DEFAULT_BUDGET
        # A slow call costs more under `overdue`, so that helps only when few are.
        if self.is_exceeded(usage) and may_go_overdue and usage.slow_calls * 20 < usage.calls:
            self._affordable_calls, self._busy_at = usage.calls * budget / usage.ratio, now
            return Action.OVERDUE
        if self._affordable_calls and usage.slow_calls * 10 > usage.calls:
            self._affordable_calls = 0
            return Action.SITES
        over = self.limit is not None and usage.ratio > self.limit
        # One busy interval is forgiven, unless it was far too busy.
        if over and (self._was_over or usage.ratio > 5 * budget):
            self.pause = min(max(FIRST_PAUSE, 2 * self.pause), LONGEST_PAUSE)
            self.resume_at, self._was_over = now + self.pause, False
            return Action.DETACH
        self._was_over = over
        if over or (self._affordable_calls and usage.calls > self._affordable_calls / 2):
            self._busy_at = now
        elif now - self._busy_at > _CALM_SECONDS:
            self.pause = 0
            if self._affordable_calls:
                self._affordable_calls = 0
                return Action.SITES
        return None
