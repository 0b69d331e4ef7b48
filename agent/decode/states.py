"""Frames for time that belongs to no function, and the sums of each kind of time."""

from array import array
from collections.abc import Sequence

from ...exporters.attributes import (
    BLOCKED,
    DECODE_ERROR,
    OTHER,
    OTHER_WORK,
    QUEUED,
    RUNNABLE,
    UNTRACED,
)
from ..model.call_events import Frame, TimeKind, WaitDetails
from ..model.profile import Times
from ..model.snapshot import Wait, WaitReason
from ..tree import _calls

UNTRACED_FRAME = Frame(UNTRACED)
DECODE_ERROR_FRAME = Frame(DECODE_ERROR)
GAP_FRAMES = (UNTRACED_FRAME, DECODE_ERROR_FRAME)
OTHER_FRAME = Frame(OTHER)


def blocked_frame(wait: Wait) -> Frame:
    details = WaitDetails(
        syscall=wait.syscall,
        waker=wait.waker,
        reason=str(wait.reason or ""),
        peer=wait.peer,
        waker_stack=wait.waker_stack,
        waker_state=str(wait.waker_state or ""),
    )
    return Frame(BLOCKED, wait=details)


def runnable_frame(wait: Wait) -> Frame:
    if wait.held_up_as in (QUEUED, OTHER_WORK):
        return Frame(wait.held_up_as)
    if wait.throttled:  # whoever ran meanwhile did not keep it waiting
        return Frame(RUNNABLE, wait=WaitDetails(reason=WaitReason.THROTTLED.value))
    return Frame(RUNNABLE, wait=WaitDetails(ran_instead=wait.ran_instead))


def kinds_of(frames: Sequence[Frame]) -> bytes:
    return bytes(frame.kind for frame in frames)


def times_of(events: "array[int]", kinds: bytes, duration: int) -> Times:
    """Time outside every frame is the call's own, on the CPU."""
    sums = memoryview(_calls.self_times(events, kinds)).cast("q")
    blocked, runnable = sums[TimeKind.BLOCKED], sums[TimeKind.RUNNABLE]
    unknown = sums[TimeKind.UNKNOWN]
    return Times(duration - blocked - runnable - unknown, blocked, runnable, unknown)
