"""Maps take kernel memory only when they are used."""

import functools
import os
import struct
import threading
from dataclasses import dataclass, field

from .errors import BpfError
from .loading import ProgramType, create_map, load

_HASH = 1
_NO_PREALLOCATION = 1


@dataclass(slots=True)
class CompiledMap:
    """It is created when the first program that names it is loaded, or Python first touches it."""

    name: str
    kind: int
    key_size: int
    value_size: int
    entries: int
    flags: int
    _fd: int | None = None
    _lock: threading.Lock = field(default_factory=threading.Lock)

    @property
    def fd(self) -> int:
        with self._lock:
            if self._fd is None:
                grows = self.kind == _HASH and _hashes_can_grow()
                flags = self.flags | (_NO_PREALLOCATION if grows else 0)
                sizes = self.key_size, self.value_size, self.entries
                self._fd = create_map(self.name, self.kind, *sizes, flags)
            return self._fd

    def close(self) -> None:
        if self._fd is not None:
            os.close(self._fd)


@functools.cache
def _hashes_can_grow() -> bool:
    """Before Linux 6.1, a tracing program may only use one that is allocated whole."""
    table = create_map("probe_growth", _HASH, 4, 4, 1, _NO_PREALLOCATION)
    name_it = struct.pack("<BBhi8x", 0x18, 0x11, 0, table)
    return_zero = bytes.fromhex("b700000000000000 9500000000000000")
    try:
        os.close(load("probe_growth", ProgramType.PERF_EVENT, name_it + return_zero, 0))
    except BpfError:
        return False
    finally:
        os.close(table)
    return True
