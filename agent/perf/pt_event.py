"""The kernel's side of one thread's Intel PT event: all that only hardware can exercise."""

import mmap
from collections.abc import Callable
from contextlib import ExitStack
from struct import Struct
from typing import Protocol

from .event import Attr, PerfEvent

# Offsets of 64-bit fields in struct perf_event_mmap_page.
DATA_HEAD, DATA_TAIL, AUX_HEAD, AUX_TAIL, AUX_OFFSET = 1024, 1032, 1056, 1064, 1072
_AUX_AREA = Struct("=2Q")  # aux_offset, aux_size


class AuxEvent(Protocol):
    @property
    def control(self) -> mmap.mmap:
        """struct perf_event_mmap_page in the first page, and the ring of records after it."""

    @property
    def aux(self) -> mmap.mmap: ...
    def enable(self) -> None: ...
    def disable(self) -> None: ...
    def close(self) -> None: ...


# (attr, tid, bytes of records, bytes of AUX, whether AUX overwrites). Raises OSError.
OpenAuxEvent = Callable[[Attr, int, int, int, bool], AuxEvent]


class KernelAuxEvent:
    def __init__(self, attr: Attr, tid: int, data_size: int, size: int, overwrite: bool) -> None:
        with ExitStack() as resources:
            # The kernel will not map an inherited event of a task, so each thread gets its own.
            self._event = resources.enter_context(PerfEvent(attr, pid=tid))
            fd, offset = self._event.fd, mmap.PAGESIZE + data_size
            self.control = resources.enter_context(mmap.mmap(fd, offset))
            _AUX_AREA.pack_into(self.control, AUX_OFFSET, offset, size)
            # A reader that cannot write is how the kernel is told to overwrite.
            access = mmap.PROT_READ | (0 if overwrite else mmap.PROT_WRITE)
            self.aux = resources.enter_context(mmap.mmap(fd, size, prot=access, offset=offset))
            self._resources = resources.pop_all()

    def enable(self) -> None:
        self._event.enable()

    def disable(self) -> None:
        self._event.disable()

    def close(self) -> None:
        self._resources.close()
