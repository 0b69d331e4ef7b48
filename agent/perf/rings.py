"""The two kinds of perf ring buffer."""

import mmap
import struct
from collections.abc import Callable
from typing import Self

from ..errors import TailsnapError

_HEAD = 1024  # offsets in struct perf_event_mmap_page
_TAIL = 1032
_WORD = struct.Struct("Q")
_HEADER = struct.Struct("IHH")
_LARGEST_RECORD = 1 << 16


def _mapped(fd: int, size: int, protection: int) -> mmap.mmap:
    try:
        return mmap.mmap(fd, mmap.PAGESIZE + size, prot=protection)
    except PermissionError:
        cause = "the kernel refused to lock memory for the recording rings"
        raise TailsnapError(cause, "Give Tailsnap CAP_IPC_LOCK, or raise ulimit -l.") from None


class _Ring:
    def __init__(self, memory: mmap.mmap) -> None:
        self._memory = memory
        self.size = len(memory) - mmap.PAGESIZE

    def _head(self) -> int:
        head: int = _WORD.unpack_from(self._memory, _HEAD)[0]
        return head

    def _read(self, position: int, length: int) -> bytes:
        start = position % self.size
        data = self._memory[mmap.PAGESIZE + start : mmap.PAGESIZE + start + length]
        if len(data) < length:
            data += self._memory[mmap.PAGESIZE : mmap.PAGESIZE + length - len(data)]
        return data

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._memory.close()


class OverwritingRing(_Ring):
    """Written backwards, over its oldest records, so that it never needs a reader."""

    @classmethod
    def of(cls, fd: int, size: int) -> Self:
        return cls(_mapped(fd, size, mmap.PROT_READ))

    def written(self) -> int:
        """In bytes, since it was opened."""
        return -self._head() % 2**64

    def newest(
        self, peek: int, wanted: Callable[[bytes], bool | None], within: int = 2**64
    ) -> list[bytes]:
        """Records, newest first, chosen by their first `peek` bytes. None ends the search.

        Only the latest `within` bytes are searched. The writer is not paused, as that would drop
        its records. Instead, whatever it may have reached by the end of the search is left out.
        """
        head, distance = self._head(), 0
        written = min(-head % 2**64, self.size, within)
        found = []
        while distance + peek <= written:
            start = self._read(head + distance, peek)
            length = _HEADER.unpack_from(start)[2]
            if not length or (verdict := wanted(start)) is None:
                break
            if verdict:
                found.append((distance + length, self._read(head + distance, length)))
            distance += length
        intact = self.size - (head - self._head()) % 2**64 - _LARGEST_RECORD
        return [record for end, record in found if end <= intact]


class QueueRing(_Ring):
    """Written forwards. When it is full, the kernel drops records and later says how many."""

    @classmethod
    def of(cls, fd: int, size: int) -> Self:
        return cls(_mapped(fd, size, mmap.PROT_READ | mmap.PROT_WRITE))

    def drain(self) -> list[bytes]:
        head, tail = self._head(), _WORD.unpack_from(self._memory, _TAIL)[0]
        if head == tail:
            return []
        data = self._read(tail, head - tail)
        # pack_into would clear the word first, and the kernel could see that.
        with memoryview(self._memory) as view, view.cast("Q") as words:
            words[_TAIL // 8] = head
        records, at = [], 0
        while at < len(data):
            length = _HEADER.unpack_from(data, at)[2]
            records.append(data[at : at + length])
            at += length
        return records
