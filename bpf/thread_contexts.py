"""The processes that publish OpenTelemetry's thread context, and where."""

from ctypes import c_uint32

from .layout import ContextSource
from .maps import Maps


class ThreadContexts:
    def __init__(self, maps: Maps) -> None:
        self._sources = maps.open("context_sources", c_uint32, ContextSource)

    def read_from(self, pid: int, source: ContextSource) -> None:
        """Raises OSError when there is no room."""
        self._sources[c_uint32(pid)] = source

    def forget(self, pid: int) -> None:
        self._sources.discard(c_uint32(pid))
