"""Intel PT for a request timed at the socket."""

from dataclasses import replace

from ..model.snapshot import PtRecording
from .capture import Capture
from .requests import RequestCapture


def with_pt(capture: Capture, pt: PtRecording | None) -> Capture:
    """`pt` is of the thread that ended it. Only its last turn there is surely the request's."""
    if not (pt and isinstance(capture, RequestCapture) and capture.turns and capture.call):
        return capture
    last = capture.turns[-1]
    is_shared = any(end == last.end for _, end in capture.call.shared_stretches)
    if last.end < capture.call.end or not last.thread or is_shared:
        return capture
    return replace(capture, pt=replace(pt, turn_start=last.start))
