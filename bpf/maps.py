"""Typed access to BPF maps, from any thread."""

import ctypes
import errno
import operator
import select
import time
from collections.abc import Callable, Iterator, Mapping
from ctypes import byref, c_int, c_size_t, c_uint64, c_void_p
from typing import TYPE_CHECKING, Generic, TypeVar

from .allocation import CompiledMap
from .errors import BpfError
from .libbcc import brief, checked

if TYPE_CHECKING:
    from ctypes import _CData

Key = TypeVar("Key", bound="_CData")
Value = TypeVar("Value", bound="_CData")

_ANY, _NO_EXIST = 0, 1
_PAUSES = (0.001, 0.004, 0.016)  # seconds


class Map(Generic[Key, Value]):
    def __init__(self, compiled: CompiledMap, key: type[Key], value: type[Value]) -> None:
        self._compiled = compiled
        self._key = key
        self._value = value

    @property
    def fd(self) -> int:
        return self._compiled.fd

    @property
    def exists(self) -> bool:
        return self._compiled.exists

    def empty(self) -> Value:
        return self._value()

    def get(self, key: Key) -> Value | None:
        value = self._value()
        return None if brief().bpf_lookup_elem(self.fd, byref(key), byref(value)) else value

    def __getitem__(self, key: Key) -> Value:
        value = self.get(key)
        if value is None:
            raise KeyError(key)
        return value

    def __setitem__(self, key: Key, value: Value) -> None:
        checked(self._update(key, value, _ANY))

    def insert(self, key: Key, value: Value) -> bool:
        """False when the key is there already."""
        return not self._update(key, value, _NO_EXIST)

    def _update(self, key: Key, value: Value, flags: int) -> int:
        """A table that grows draws on a small stock, which the kernel refills a moment later."""
        for pause in (*_PAUSES, 0):
            result: int = brief().bpf_update_elem(
                self.fd, byref(key), byref(value), c_uint64(flags)
            )
            if not result or ctypes.get_errno() != errno.ENOMEM or not pause:
                break
            time.sleep(pause)
        return result

    def discard(self, key: Key) -> None:
        brief().bpf_delete_elem(self.fd, byref(key))

    def __iter__(self) -> Iterator[Key]:
        """Keys may be deleted meanwhile; the kernel then starts over, so some may repeat."""
        previous = None
        while not brief().bpf_get_next_key(self.fd, previous, byref(key := self._key())):
            yield key
            previous = byref(key)


class Maps:
    """The compiled maps, by their names in src/maps.c."""

    def __init__(self, compiled: Mapping[str, CompiledMap]) -> None:
        self._compiled = compiled

    def fd(self, name: str) -> int:
        return self._compiled[name].fd

    def allocate_whole(self, name: str) -> None:
        """Starts it afresh, with memory for all its entries. No program may have it yet."""
        self._compiled[name].close()
        self._compiled[name].may_grow = False

    def open(self, name: str, key: type[Key], value: type[Value]) -> Map[Key, Value]:
        found = self._compiled[name]
        if (found.key_size, found.value_size) != (ctypes.sizeof(key), ctypes.sizeof(value)):
            raise BpfError(f"layout.py and layout.h disagree about the map {name}")
        return Map(found, key, value)

    def open_per_cpu(
        self, name: str, key: type[Key], value: type[Value], cpus: int
    ) -> "Map[Key, ctypes.Array[Value]]":
        self.open(name, key, value)
        copies = 1 if self._compiled[name].is_shared else cpus
        each_cpu: type[ctypes.Array[Value]] = operator.mul(value, copies)
        return Map(self._compiled[name], key, each_cpu)

    def open_prefix(self, name: str, key: type[Key], value: type[Value]) -> Map[Key, Value]:
        """For reading the first member of a value whose rest is the kernel's own affair."""
        found = self._compiled[name]
        rest = [("rest", ctypes.c_uint8 * (found.value_size - ctypes.sizeof(value)))]
        return self.open(name, key, type(value.__name__, (value,), {"_fields_": rest}))


def summed(per_cpu: "ctypes.Array[Value]") -> list[int]:
    """Word by word, of a value that is all 64-bit counts."""
    words = memoryview(per_cpu).cast("B").cast("Q")
    width = len(words) // len(per_cpu)
    return [sum(words[word::width]) for word in range(width)]


_BATCH = 256
_Callback = ctypes.CFUNCTYPE(c_int, c_void_p, c_void_p, c_size_t)


class RingBuffer:
    """The reading end of a BPF ring buffer. Poll `fd` to learn when it has something."""

    def __init__(self, fd: int) -> None:
        self.fd = fd
        self._messages: list[bytes] = []
        self.was_emptied = True  # by the last read
        self._poller = select.poll()
        self._poller.register(fd, select.POLLIN)
        self._callback: Callable[..., int] = _Callback(self._receive)
        self._handle = c_void_p(brief().bpf_new_ringbuf(fd, self._callback, None))
        checked(0 if self._handle else -1)

    def _receive(self, _context: int, address: int, size: int) -> int:
        self._messages.append(ctypes.string_at(address, size))
        # A busy writer could keep the reader here for ever; an error ends the batch.
        return -1 if len(self._messages) >= _BATCH else 0

    def read(self) -> list[bytes]:
        brief().bpf_consume_ringbuf(self._handle)
        messages, self._messages = self._messages, []
        self.was_emptied = len(messages) < _BATCH or not self._poller.poll(0)
        return messages

    def close(self) -> None:
        brief().bpf_free_ringbuf(self._handle)
