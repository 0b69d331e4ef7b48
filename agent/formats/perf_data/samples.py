"""A recording's samples, left in the file until each is asked for."""

import os
import tempfile
from array import array
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from itertools import pairwise
from struct import Struct
from typing import BinaryIO, overload

from ...errors import InputError
from ...model.snapshot import Sample
from .container import too_large
from .events import Event

MAX_SAMPLES = 20_000_000
_ENTRY = Struct("<iQ3H4i")  # descriptor, offset, size, misc, event, where its parts begin


class SampleStore:
    """Samples by their number in the file. Reading, not mapping, keeps stacks out of memory."""

    def __init__(self, events: Sequence[Event], resources: ExitStack) -> None:
        self._events = events
        self._resources = resources
        self._entries = bytearray()
        self._spill: BinaryIO | None = None
        self._closed = False
        resources.callback(self._close)
        self.times = array("Q")
        self.sections: Sequence[bytes] = ()  # which perf's records have no place for

    def add(self, fd: int, offset: int, body: bytes, misc: int, event: int, time: int) -> int:
        """`offset` is -1 for a sample that was compressed."""
        if len(self.times) == MAX_SAMPLES:
            raise too_large(f"{MAX_SAMPLES:,} samples")
        places = self._events[event].locate(body)  # now, so that reading it cannot fail
        if offset < 0:
            self._spill = self._spill or scratch_file(self._resources)
            fd, offset = self._spill.fileno(), self._spill.tell()
            self._spill.write(body)
        self._entries += _ENTRY.pack(fd, offset, len(body), misc, event, *places)
        self.times.append(time)
        return len(self.times) - 1

    def event(self, number: int) -> Event:
        index: int = _ENTRY.unpack_from(self._entries, number * _ENTRY.size)[4]
        return self._events[index]

    def read(self, number: int) -> Sample:
        if self._closed:
            raise ValueError("the recording is closed")
        if self._spill:
            self._spill.flush()
        entry = _ENTRY.unpack_from(self._entries, number * _ENTRY.size)
        fd, offset, size, misc, index = entry[:5]
        event: Event = self._events[index]
        body = os.pread(fd, size, offset)
        if len(body) < size:
            raise InputError("the recording changed while it was read", "Decode a copy of it.")
        sample = event.sample(misc, body, entry[5:])
        if self.sections:
            sample.stack.section = self.sections[number]
        return sample

    def in_order(self, numbers: Sequence[int]) -> "Samples":
        if any(self.times[a] > self.times[b] for a, b in pairwise(numbers)):
            numbers = array("I", sorted(numbers, key=self.times.__getitem__))
        return Samples(self, numbers)

    def _close(self) -> None:
        self._closed = True


class Samples(Sequence[Sample]):
    def __init__(self, store: SampleStore, numbers: Sequence[int]) -> None:
        self._store, self._numbers = store, numbers

    def __len__(self) -> int:
        return len(self._numbers)

    def __iter__(self) -> Iterator[Sample]:
        return map(self._store.read, self._numbers)

    @overload
    def __getitem__(self, index: int) -> Sample: ...
    @overload
    def __getitem__(self, index: slice) -> Sequence[Sample]: ...
    def __getitem__(self, index: int | slice) -> Sample | Sequence[Sample]:
        if isinstance(index, slice):
            return Samples(self._store, self._numbers[index])
        return self._store.read(self._numbers[index])


def scratch_file(resources: ExitStack) -> BinaryIO:
    """It has no name and mode 0600, since stacks hold secrets."""
    return resources.enter_context(tempfile.TemporaryFile())
