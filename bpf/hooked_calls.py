"""What the programs on the node's system calls have seen."""

from ctypes import c_uint32, c_uint64

from .layout import Polling
from .maps import Maps


class HookedCalls:
    def __init__(self, maps: Maps, cpus: int) -> None:
        self._counts = maps.open_per_cpu("hooked_calls", c_uint32, c_uint64, cpus)
        self._polls = maps.open("polls_seen", c_uint64, c_uint64)

    def count(self, index: int) -> int:
        """How many have run the programs of a trigger, or with RUNTIME the shared ones."""
        return sum(self._counts[c_uint32(index)])

    def polling(self, since: int) -> Polling:
        """Of the process whose stall trigger went live at `since`."""
        return Polling((self._polls.get(c_uint64(since)) or c_uint64()).value)
