"""The average of a trigger's fast calls. It is bounded, and older calls fade from it."""

import heapq
from collections.abc import Sequence
from dataclasses import replace

from ...exporters.attributes import UNTRACED
from ..model.normal import MAX_NORMAL_PATHS, NormalCall, PathTime
from .paths import with_callees

REMEMBERED_CALLS = 256
_ENOUGH_TICKS = 5


def with_calls(normal: NormalCall, calls: Sequence[Sequence[PathTime]]) -> NormalCall:
    if not calls:
        return normal
    kept = max(0, min(normal.calls, REMEMBERED_CALLS - len(calls)))
    total = kept + len(calls)
    merged: list[PathTime] = []
    places: dict[tuple[int, str, str], int] = {}
    for paths, weight in (normal.paths, kept / total), *((each, 1 / total) for each in calls):
        moved = {-1: -1}
        for index, path in enumerate(paths):
            parent = moved[path.parent]
            moved[index] = place = places.setdefault((parent, path.name, path.kind), len(merged))
            if place == len(merged):
                merged.append(PathTime(parent, path.name, path.kind, path.own))
            merged[place].time += path.time * weight
            merged[place].ticks += path.ticks * weight
    return NormalCall(total, tuple(_heaviest(merged)))


def _heaviest(paths: list[PathTime]) -> list[PathTime]:
    """The time of the others goes to their callers."""
    if len(paths) <= MAX_NORMAL_PATHS:
        return paths
    totals = with_callees(paths, [path.time for path in paths])
    # Among equals the earlier wins, so a path's callers are kept with it.
    chosen = set(heapq.nlargest(MAX_NORMAL_PATHS, range(len(paths)), key=totals.__getitem__))
    kept: list[PathTime] = []
    moved = {-1: -1}
    for index, path in enumerate(paths):
        if index in chosen:
            moved[index] = len(kept)
            kept.append(replace(path, parent=moved[path.parent]))
        else:
            moved[index] = moved[path.parent]
            kept[moved[index]].time += path.time
            kept[moved[index]].ticks += path.ticks
    return kept


def expected_paths(normal: NormalCall) -> Sequence[PathTime]:
    """A call shorter than a tick seldom has one. The ticks of the others stand for its time."""
    unseen = sum(path.time for path in normal.paths if path.name == UNTRACED)
    seen = sum(path.time for path in normal.paths if path.ticks)
    if not seen or sum(path.ticks for path in normal.paths) * normal.calls < _ENOUGH_TICKS:
        return normal.paths
    scale = 1 + unseen / seen
    return [
        replace(path, time=0 if path.name == UNTRACED else path.time * (scale if path.ticks else 1))
        for path in normal.paths
    ]
