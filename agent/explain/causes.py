"""The function, and the kind of time, that hold most of a call's excess over a normal one."""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import filterfalse

from ..model.normal import PathTime
from .paths import CPU, UNKNOWN, with_callees

THE_CALL = ""  # in place of a function's name
_FEWEST_TICKS = 2
_WAITS_FOR_A_CPU = ("runnable", "throttled")
_SMALLEST_SHARE = 1 / 4  # of the whole excess. With less, there is no one cause.


@dataclass(frozen=True, slots=True)
class Cause:
    function: str
    kind: str
    time: int  # of that kind, in that function and its callees
    normal: int


@dataclass(slots=True)
class _Share:
    """One function's time of one kind, wherever it was called from. Callees are included."""

    time: float = 0
    ticks: float = 0
    depth: float = 0  # weighted by time
    callers: set[str] = field(default_factory=set)  # the nearest of the program's own


def cause_of(paths: Sequence[PathTime], normal: Sequence[PathTime], *, sampled: bool) -> Cause:
    """With no `normal` paths, all of the call's time is excess."""
    duration, usual_duration = (sum(path.time for path in each) for each in (paths, normal))
    kinds = sorted({CPU, *(path.kind for path in paths)})
    shares = {kind: _shares(paths, kind) for kind in kinds}
    usual = {kind: _shares(normal, kind) for kind in kinds}

    def excess(kind: str, function: str) -> float:
        return shares[kind][function].time - usual[kind][function].time

    def is_thin(kind: str, function: str) -> bool:
        """Whether one sample more or less could account for the excess."""
        if not (share := shares[kind][function]).ticks:
            return sampled and kind == CPU
        return excess(kind, function) * share.ticks / share.time < _FEWEST_TICKS - 0.5

    def is_bystander(function: str) -> bool:
        """A wait for a CPU strikes whatever is running. Only unusual work may have invited it."""
        return all(
            is_thin(work, function) or excess(work, function) <= usual[work][function].time
            for work in kinds
            if work == CPU or shares[work][function].ticks
        )

    # The call as a whole has the most, unless it also saved time somewhere.
    found = [(kind, function) for kind in kinds for function in shares[kind]]
    kind, top = max(found, key=lambda each: excess(*each), default=(CPU, THE_CALL))
    most = excess(kind, top)
    if most <= max(0, (duration - usual_duration) * _SMALLEST_SHARE) or is_thin(kind, top):
        return Cause(THE_CALL, UNKNOWN, round(duration), round(usual_duration))

    def holds_most(function: str) -> bool:
        # Of n samples, half give or take sqrt(n)/2 would fall in a function that has just half.
        share = shares[kind][function]
        ticks = share.ticks * most / share.time
        margin = 0.5 / math.sqrt(ticks) if ticks > 1 else 0
        return excess(kind, function) > most * (0.5 + margin) and not is_thin(kind, function)

    holders = [top, *filter(holds_most, _called_from(top, shares[kind]))]
    if kind in _WAITS_FOR_A_CPU:
        holders = [THE_CALL, *filterfalse(is_bystander, holders)]
    function = max(holders, key=lambda f: (shares[kind][f].depth / shares[kind][f].time, f))
    time, usual_time = shares[kind][function].time, usual[kind][function].time
    return Cause(function, kind, round(time), round(usual_time))


def _shares(paths: Sequence[PathTime], kind: str) -> defaultdict[str, _Share]:
    shares: defaultdict[str, _Share] = defaultdict(_Share)
    times = with_callees(paths, [path.time if path.kind == kind else 0 for path in paths])
    ticks = with_callees(paths, [path.ticks if path.kind == kind else 0 for path in paths])
    if not times or times[0] <= 0:
        return shares
    children = defaultdict(list)
    for index, path in enumerate(paths):
        if times[index] > 0:
            children[path.parent].append(index)
    shares[THE_CALL] = _Share(times[0], ticks[0])
    stack: dict[str, None] = {THE_CALL: None}  # a recursion counts once
    pending: list[int | None] = [*children[0]]
    while pending:
        if (at := pending.pop()) is None:
            stack.popitem()
            continue
        if paths[at].own and (name := paths[at].name) not in stack:
            share = shares[name]
            share.time += times[at]
            share.ticks += ticks[at]
            share.depth += times[at] * len(stack)
            share.callers.add(next(reversed(stack)))
            stack[name] = None
            pending.append(None)
        pending += children[at]
    return shares


def _called_from(top: str, shares: dict[str, _Share]) -> set[str]:
    callees = defaultdict(list)
    for function, share in shares.items():
        for caller in share.callers:
            callees[caller].append(function)
    found: set[str] = set()
    pending = [top]
    while pending:
        new = [each for each in callees[pending.pop()] if each not in found]
        found.update(new)
        pending += new
    return found
