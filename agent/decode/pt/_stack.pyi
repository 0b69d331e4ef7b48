"""The stack tracker. branch.h describes the records and the constants."""

from array import array
from typing import final

CALL: int
RETURN: int
JUMP: int
STOP: int
ERROR: int
RESUME: int
KIND_MASK: int
DIRECT: int
AT_START: int
STUB: int
RESOLVER: int
SWITCH: int
SETJMP: int
RETHROW: int
FUNCTION_SHIFT: int

@final
class Tracker:
    """Makes call events from one thread's branches. They are balanced only once completed."""

    def __new__(cls, untraced: int, decode_error: int, /) -> Tracker:
        """The arguments are the frames to use for gaps."""

    def follow(self, pieces: list[memoryview], /) -> bytearray: ...
    def stop(self, end: int, /) -> tuple[bytearray, int]:
        """The last events, which last at least until `end`, and how many are still to insert."""

    def complete(self, events: array[int], /) -> int:
        """Takes all the events, followed by room for those. Says at which one they now begin."""
