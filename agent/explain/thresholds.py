"""A threshold that follows a quantile of a trigger's calls, but not an incident."""

import math
from collections import Counter, deque
from collections.abc import Mapping
from dataclasses import dataclass, field

WINDOW_SECONDS = 60  # the calls that count are this recent, and a change lasts if it lasts so long
_BLOCK_SECONDS = 10
_FEWEST_CALLS = 200
_FEWEST_IN_A_ROUND = 20
# Calls above the quantile: enough to start with, and enough to forget older calls.
_FIRST_TAIL, _FULL_TAIL = 3, 20
_INCIDENT = 3  # times the expected share of slow calls
_DRIFT = 1.1  # up to this many times the threshold, a call is no sign of an incident


def quantile_of(lengths: Mapping[int, int], quantile: float) -> int:
    """The shortest of the counted lengths that no more than the rest of the calls exceed."""
    above = sum(lengths.values()) * (1 - quantile) + 1e-9
    for length in sorted(lengths, reverse=True):
        if (above := above - lengths[length]) < 0:
            return length
    return 0


@dataclass(slots=True)
class _Calls:
    lengths: Counter[int] = field(default_factory=Counter)
    seconds: float = 0

    def add(self, lengths: Mapping[int, int], seconds: float) -> None:
        self.lengths.update(lengths)
        self.seconds += seconds


class ThresholdLearner:
    """Calls come in rounds. One with far too many slow calls is set aside, as part of an incident.

    So are its neighbours, which hold the incident's edges. When the rounds set aside come to
    outlast the others by WINDOW_SECONDS, they are what is normal.
    """

    def __init__(self, quantile: float) -> None:
        self.threshold: int | None = None  # None while it is learning
        self.calls_needed = max(_FEWEST_CALLS, math.ceil(round(_FIRST_TAIL / (1 - quantile), 3)))
        self._quantile = quantile
        self._round = _Calls()
        self._on_hold: _Calls | None = _Calls()  # the round before; None if it was set aside
        self._incident = _Calls()
        self._window = _Calls()
        self._blocks: deque[_Calls] = deque([_Calls()])  # the window's parts, oldest first

    @property
    def is_settled(self) -> bool:
        return self._tail(self._window.lengths.total()) >= _FULL_TAIL

    def add(self, lengths: Mapping[int, int], seconds: float) -> None:
        """The calls that ended in the last `seconds`, counted by their lengths."""
        if not lengths:
            return  # a lull is neither an incident nor its end
        self._round.add(lengths, seconds)
        is_learning = self.threshold is None
        if self._round.lengths.total() < (self.calls_needed if is_learning else _FEWEST_IN_A_ROUND):
            return
        latest, self._round = self._round, _Calls()
        if is_learning:
            self._admit(latest)
        elif self._is_incident(latest):
            self._set_aside(latest)
        else:
            self._incident.seconds -= latest.seconds
            if self._incident.seconds <= 0:
                self._incident = _Calls()
            if self._on_hold:
                self._admit(self._on_hold)
            self._on_hold = latest if self._on_hold else _Calls()

    def _tail(self, calls: int) -> float:
        return calls * (1 - self._quantile)

    def _is_incident(self, calls: _Calls) -> bool:
        beyond = (self.threshold or 0) * _DRIFT
        slow = sum(count for length, count in calls.lengths.items() if length > beyond)
        # A threshold that rests on few calls may itself be off.
        factor = _INCIDENT + _FULL_TAIL / self._tail(self._window.lengths.total())
        total = calls.lengths.total()
        limit = min(self._tail(total) * factor + _INCIDENT, (total + self._tail(total)) / 2)
        return slow > limit

    def _set_aside(self, calls: _Calls) -> None:
        self._on_hold = None
        self._incident.add(calls.lengths, calls.seconds)
        has_enough = self._incident.lengths.total() >= self.calls_needed
        if self._incident.seconds >= WINDOW_SECONDS and has_enough:
            lasting, self._incident = self._incident, _Calls()
            self._window, self._blocks = _Calls(), deque([_Calls()])
            self._admit(lasting)

    def _admit(self, calls: _Calls) -> None:
        window, blocks = self._window, self._blocks
        is_large = self._tail(blocks[-1].lengths.total()) >= _FULL_TAIL / 8
        if is_large and blocks[-1].seconds >= _BLOCK_SECONDS:
            blocks.append(_Calls())
        for each in window, blocks[-1]:
            each.add(calls.lengths, calls.seconds)
        while (
            window.seconds - blocks[0].seconds >= WINDOW_SECONDS
            and self._tail(window.lengths.total() - blocks[0].lengths.total()) >= _FULL_TAIL
        ):
            oldest = blocks.popleft()
            window.lengths -= oldest.lengths
            window.seconds -= oldest.seconds
        self.threshold = quantile_of(window.lengths, self._quantile)
