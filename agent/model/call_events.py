"""Call events: what every decoder produces, and all that the tree is built from."""

from array import array
from collections.abc import Sequence
from dataclasses import dataclass, field
from enum import IntEnum
from typing import NamedTuple

from ...exporters.attributes import BLOCKED, DECODE_ERROR, OTHER_WORK, QUEUED, RUNNABLE, UNTRACED

LEAVE = -1
# Flags in the low bits of an entering event's code.
ESTIMATED = 1  # its times come from samples
RESUMED = 2  # not a new call: the frame was already there when the recording began
FLAG_BITS = 2


class TimeKind(IntEnum):
    ON_CPU = 0
    BLOCKED = 1
    RUNNABLE = 2
    UNKNOWN = 3


_STATES = {
    BLOCKED: TimeKind.BLOCKED,
    RUNNABLE: TimeKind.RUNNABLE,
    QUEUED: TimeKind.RUNNABLE,
    OTHER_WORK: TimeKind.RUNNABLE,
    UNTRACED: TimeKind.UNKNOWN,
    DECODE_ERROR: TimeKind.UNKNOWN,
}


class WaitDetails(NamedTuple):
    """What is known of a [blocked] or [runnable] frame. Empty where nothing is."""

    syscall: str = ""
    waker: str = ""
    ran_instead: str = ""
    reason: str = ""  # a WaitReason
    peer: str = ""
    waker_stack: str = ""
    waker_state: str = ""  # a WakerState


NO_DETAILS = WaitDetails()


@dataclass(frozen=True, slots=True)
class Frame:
    """A function, or a state such as [blocked]. Equal frames are the same function."""

    name: str
    file: str = ""
    line: int = 0  # where the function begins
    wait: WaitDetails = NO_DETAILS
    # Of the system, or of a language's runtime or standard library: not the program's own.
    internal: bool = field(default=False, compare=False)
    # The kind of cause, such as "gc", that time on the CPU in it and in its callees counts as.
    cause_kind: str = field(default="", compare=False)
    # Of an interpreter's own machinery: left out where a stack has the frames that it runs.
    hidden: bool = field(default=False, compare=False)

    @property
    def kind(self) -> TimeKind:
        """Of the time spent in this frame itself. Only a function's is on the CPU."""
        return _STATES.get(self.name, TimeKind.ON_CPU)


@dataclass(frozen=True, slots=True)
class CallEvents:
    """One thread's entries and exits, balanced and in order of time.

    `events` holds pairs of 64-bit integers, so that a million calls need no Python objects:
    a time, then `index into frames << FLAG_BITS | flags` to enter, or LEAVE. Where the decoder
    had to merge calls, one stands for them all, and leaves with LEAVE times their number.
    """

    frames: Sequence[Frame]
    events: "array[int]"

    def renumbered(self, frames: list[Frame]) -> "array[int]":
        """Adds its own frames to `frames`, and gives its events in those terms."""
        events, shift = self.events[:], len(frames) << FLAG_BITS
        frames += self.frames
        codes = (code if code < 0 else code + shift for code in events[1::2])
        events[1::2] = array("q", codes)
        return events
