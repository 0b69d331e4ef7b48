"""Maps take kernel memory only when they are used."""

import functools
import os
import struct
import threading
from dataclasses import dataclass, field

from .errors import BpfError
from .loading import ProgramType, create_map, load

_HASH, _PER_CPU_HASH = 1, 5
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
    inner: "CompiledMap | None" = None  # of a map of maps: what it may hold
    may_grow: bool = True
    _fd: int | None = None
    _lock: threading.Lock = field(default_factory=threading.Lock)

    @property
    def exists(self) -> bool:
        return self._fd is not None

    @property
    def is_shared(self) -> bool:
        """A hash table that cannot grow would be too large with a value for each CPU."""
        return self.kind == _PER_CPU_HASH and not self._grows()

    @property
    def fd(self) -> int:
        with self._lock:
            if self._fd is None:
                self._fd = self._create(self.entries)
            return self._fd

    def _grows(self) -> bool:
        return self.kind in (_HASH, _PER_CPU_HASH) and self.may_grow and _hashes_can_grow()

    def _create(self, entries: int) -> int:
        kind = _HASH if self.is_shared else self.kind
        flags = self.flags | (_NO_PREALLOCATION if self._grows() else 0)
        pattern = self.inner._create(1) if self.inner else 0
        try:
            sizes = self.key_size, self.value_size, entries
            return create_map(self.name, kind, *sizes, flags, pattern)
        finally:
            if self.inner:
                os.close(pattern)

    def close(self) -> None:
        if self._fd is not None:
            os.close(self._fd)
            self._fd = None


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
