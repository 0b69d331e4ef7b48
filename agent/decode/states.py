"""Frames for time that belongs to no function."""

from ...exporters.model import BLOCKED, DECODE_ERROR, RUNNABLE, UNTRACED
from ..model.call_events import Frame
from ..model.snapshot import Wait

UNTRACED_FRAME = Frame(UNTRACED)
DECODE_ERROR_FRAME = Frame(DECODE_ERROR)


def blocked_frame(wait: Wait) -> Frame:
    details = (("tailsnap.wait.syscall", wait.syscall), ("tailsnap.wait.waker", wait.waker))
    return Frame(BLOCKED, details=tuple(detail for detail in details if detail[1]))


def runnable_frame(wait: Wait) -> Frame:
    details = (("tailsnap.wait.ran_instead", wait.ran_instead),) if wait.ran_instead else ()
    return Frame(RUNNABLE, details=details)
