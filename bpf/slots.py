"""The slots that hold the stacks of waiting strands. src/slots.c has the other half."""

import time
from collections.abc import Callable
from ctypes import c_uint32

from .layout import StackRecord
from .loading import ProgramType, run
from .maps import Maps

RESERVED = 32  # these always have their memory
_REVIEW_SECONDS = 30


class Slots:
    def __init__(self, maps: Maps, load: Callable[[str, ProgramType], int]) -> None:
        self._records = maps.open("slots", c_uint32, StackRecord)
        try:
            for slot in range(1, RESERVED + 1):
                self._records[c_uint32(slot)] = StackRecord()
        except OSError:
            # A slot needs contiguous pages, unless all of them are allocated at once.
            maps.allocate_whole("slots")
        self._release = load("on_slot_left", ProgramType.RAW_TRACEPOINT)
        self._review = load("on_slot_review", ProgramType.RAW_TRACEPOINT)
        self._reviewed_at = time.monotonic()

    def record(self, slot: int) -> StackRecord | None:
        return self._records.get(c_uint32(slot))

    def release(self, slot: int) -> None:
        run(self._release, slot)

    def review(self) -> None:
        """Call it often. A slot that has been free for 30 to 60 s gives its memory back."""
        if (now := time.monotonic()) - self._reviewed_at >= _REVIEW_SECONDS:
            self._reviewed_at = now
            for slot in {key.value for key in self._records if key.value > RESERVED}:
                run(self._review, slot)
