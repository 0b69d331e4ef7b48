"""A profile's time, by call path and by kind."""

from array import array
from collections.abc import Sequence
from itertools import chain

from ...exporters import attributes as names
from ...exporters.text import printable
from ...exporters.wait_reason import WaitReason
from ..model.call_events import Frame
from ..model.normal import PathTime
from ..model.profile import MAX_COUNT, Profile
from ..model.snapshot import Mode
from ..tree.folding import NEVER_APART, ROOT, Folded, FrameTable

CPU, UNKNOWN = "cpu", "unknown"
_STATE_KINDS = {
    names.BLOCKED: "other",
    names.RUNNABLE: "runnable",
    names.QUEUED: "queued",
    names.OTHER_WORK: "other_work",
    names.UNTRACED: UNKNOWN,
    names.DECODE_ERROR: UNKNOWN,
}
KINDS = frozenset({CPU, *_STATE_KINDS.values(), *WaitReason})
# In a larger tree, a path with less than this share of the call counts as its caller's time.
_SMALL_TREE = 2000
_SMALLEST_SHARE = 1 / 1000


def _kind(frame: Frame) -> str:
    if frame.name in _STATE_KINDS:
        return frame.wait.reason or frame.cause_kind or _STATE_KINDS[frame.name]
    return frame.cause_kind


def table_by_kind(frames: Sequence[Frame]) -> FrameTable:
    """One in which waits merge only if they are of one kind. That takes the place of the file."""
    return FrameTable([Frame(each.name, _kind(each), internal=each.internal) for each in frames])


def path_times(profile: Profile, table: FrameTable) -> list[PathTime]:
    counts = profile.self_counts.items() if profile.mode is Mode.SAMPLING else ()
    rows = sorted((at, 0, min(count, MAX_COUNT)) for (at, event), count in counts if event is None)
    cells = array("q", chain.from_iterable(rows))
    tree = Folded(table, profile.timeline.events, cells, 1, NEVER_APART)
    [ticks] = tree.sums
    duration = profile.call.end - profile.call.start
    shortest = duration * _SMALLEST_SHARE if len(tree) > _SMALL_TREE else 0
    paths = [PathTime(-1, "", CPU, False, duration, ticks[ROOT])]
    pending = [(ROOT, 0, CPU)]
    while pending:
        node, parent, inherited = pending.pop()
        for child in tree.children(node):
            if (length := tree.length[child]) <= shortest:
                continue
            frame = tree.frame(child)
            kind = frame.file or inherited
            own = not frame.internal and not frame.name.startswith("[")
            pending.append((child, len(paths), inherited if kind == UNKNOWN else kind))
            paths.append(PathTime(parent, printable(frame.name), kind, own, length, ticks[child]))
            paths[parent].time -= length
            paths[parent].ticks -= ticks[child]
    return paths


def with_callees(paths: Sequence[PathTime], values: list[float]) -> list[float]:
    """Adds each path's value to its callers', in place."""
    for index in range(len(paths) - 1, 0, -1):
        values[paths[index].parent] += values[index]
    return values
