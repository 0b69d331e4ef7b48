"""What the programs on a PMU's events are told of the LBR, and tell of shared counters."""

from contextlib import suppress
from ctypes import c_uint32, c_uint64

from .maps import Maps


class LbrProcesses:
    """Those whose LBR may stand in for a copy of the stack. Any thread may call it."""

    def __init__(self, maps: Maps) -> None:
        self._map = maps.open("lbr_processes", c_uint32, c_uint32)
        self._pids: set[int] = set()

    def __contains__(self, pid: int) -> bool:
        return pid in self._pids

    def add(self, pid: int) -> None:
        with suppress(OSError):  # the map is full, so it gets copies
            self._map[c_uint32(pid)] = c_uint32(1)
            self._pids.add(pid)

    def discard(self, pid: int) -> None:
        if pid in self._pids:
            self._pids.discard(pid)
            self._map.discard(c_uint32(pid))


class SharedCounters:
    def __init__(self, maps: Maps, count: int) -> None:
        self._scaled_at = maps.open("counters_shared_at", c_uint32, c_uint64)
        self._indexes = range(count)

    def scaled_since(self, time: int) -> tuple[int, ...]:
        """The indexes of those that took turns at a register, on any CPU."""
        since = max(time, 0)
        return tuple(at for at in self._indexes if self._scaled_at[c_uint32(at)].value > since)
