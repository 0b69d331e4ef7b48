"""Where a thread waited, when the recording gives a wait's times but not its stack."""

from bisect import bisect_right
from collections.abc import Sequence
from operator import attrgetter
from typing import Protocol

from ..model.snapshot import Wait
from ..perf.event_names import SWITCH_EVENTS
from .paths import Path, shared_prefix

_TIME = attrgetter("time")


class _Sample(Protocol):
    time: int
    path: Path
    event: str | None


def sampled_place(wait: Wait, since: int, counts: Sequence[_Sample]) -> Path | None:
    """The stack of the switch itself, if one was sampled after the wait that ended at `since`."""
    at = bisect_right(counts, wait.start, key=_TIME)
    if at and counts[at - 1].time >= since and counts[at - 1].event in SWITCH_EVENTS:
        return counts[at - 1].path
    return None


def inferred_place(wait: Wait, ticks: Sequence[_Sample]) -> Path:
    """The calls that were open in the samples on both sides of it."""
    after = bisect_right(ticks, wait.start, key=_TIME)
    return shared_prefix(ticks[after - 1].path, ticks[after].path) if 0 < after < len(ticks) else ()
