"""Call events: what every decoder produces, and all that the tree is built from."""

from array import array
from collections.abc import Sequence
from dataclasses import dataclass

LEAVE = -1
# Flags in the low bits of an entering event's code.
ESTIMATED = 1  # its times come from samples
RESUMED = 2  # not a new call: the frame was already there when the evidence began
FLAG_BITS = 2


@dataclass(frozen=True, slots=True)
class Frame:
    """A function, or a state such as [blocked]. Equal frames are the same function."""

    name: str
    file: str = ""
    line: int = 0  # where the function begins
    details: tuple[tuple[str, str], ...] = ()  # further span attributes


@dataclass(frozen=True, slots=True)
class CallEvents:
    """One thread's entries and exits, balanced and in order of time.

    `events` holds pairs of 64-bit integers, so that a million calls need no Python objects:
    a time, then LEAVE or `index into frames << FLAG_BITS | flags`.
    """

    frames: Sequence[Frame]
    events: "array[int]"
