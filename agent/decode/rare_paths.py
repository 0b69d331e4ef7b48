"""Cuts the ends off rare stacks, where a recording has more different ones than can be held."""

from collections import defaultdict
from collections.abc import Collection, Mapping

from .paths import Path


def shortened(
    counts: Mapping[Path, int], fewest: int, other: int, triggers: Collection[int]
) -> dict[Path, Path]:
    """Each path's frames that at least `fewest` samples share, and then `other` for the rest.

    A path keeps all up to its outermost trigger, or else its call would go missing.
    """
    result: dict[Path, Path] = {}
    shared: dict[Path, Path] = {}
    pending = [(list(counts), 0)]
    while pending:
        paths, depth = pending.pop()
        if depth and sum(map(counts.__getitem__, paths)) < fewest:
            for path in paths:
                found = (
                    at for at, frame in enumerate(path if triggers else ()) if frame in triggers
                )
                kept = max(depth - 1, next(found, -1) + 1)
                short = (*path[:kept], other) if len(path) > kept + 1 else path
                result[path] = shared.setdefault(short, short)
            continue
        by_frame = defaultdict(list)
        for path in paths:
            if len(path) > depth:
                by_frame[path[depth]].append(path)
            else:
                result[path] = shared.setdefault(path, path)
        pending += ((each, depth + 1) for each in by_frame.values())
    return result
