"""Traces that carry their cause, and what a normal call spends on each span's path."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

from ...exporters import attributes as names
from ...exporters.model import Span, Trace
from ..model.normal import NormalCall, PathTime
from ..model.profile import Profile
from ..model.snapshot import Mode
from ..tree.folding import FrameTable
from ..tree.traces import build_traces
from .causes import cause_of
from .normal import expected_paths
from .paths import path_times, table_by_kind, with_callees


def explained_traces(
    profiles: Iterable[Profile], max_spans: int, normal: NormalCall
) -> Iterator[tuple[Profile, Trace]]:
    expected = expected_paths(normal) if normal.is_known else ()
    tables: dict[int, FrameTable] = {}  # build_traces keeps the frames alive, and so their id
    for profile, trace in build_traces(profiles, max_spans):
        if id(frames := profile.timeline.frames) not in tables:
            tables[id(frames)] = table_by_kind(frames)
        paths = path_times(profile, tables[id(frames)])
        cause = cause_of(paths, expected, sampled=profile.mode is Mode.SAMPLING)
        root, *rest = _compared(trace.spans, expected) if expected else trace.spans
        attributes = {
            **root.attributes,
            names.CAUSE_FUNCTION: cause.function or root.name,
            names.CAUSE_KIND: cause.kind,
            names.CAUSE_TIME: cause.time,
            **({names.CAUSE_NORMAL: cause.normal} if expected else {}),
            names.NORMAL_CALLS: normal.calls,
        }
        yield profile, replace(trace, spans=(replace(root, attributes=attributes), *rest))


def _compared(spans: Sequence[Span], paths: Sequence[PathTime]) -> Iterator[Span]:
    totals = with_callees(paths, [path.time for path in paths])
    children = defaultdict(list)
    for index, path in enumerate(paths):
        children[path.parent, path.name].append(index)
    matches: list[list[int] | None] = []  # None where [other] hides the path
    for span in spans:
        if span.parent < 0:
            same: list[int] | None = [0]
        elif (above := matches[span.parent]) is None or span.name == names.OTHER:
            same = None
        else:
            same = [index for parent in above for index in children[parent, span.name]]
        matches.append(same)
        if same is None:
            yield span
        else:
            usual = round(sum(totals[index] for index in same))
            yield replace(span, attributes={**span.attributes, names.NORMAL: usual})
