"""A recording's samples, left in the file until each is asked for."""

import tempfile
from array import array
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from itertools import islice
from operator import gt
from typing import BinaryIO, overload

from ...errors import InputError
from ...model.snapshot import Sample, Stack
from ...perf.format import RECORD_HEADER, RecordType
from . import _samples
from .container import too_large
from .events import Events

MAX_SAMPLES = 20_000_000


class SampleStore:
    """Samples by their number in the file. Reading, not mapping, keeps stacks out of memory."""

    def __init__(self, events: Events, resources: ExitStack) -> None:
        self._events = events
        self._resources = resources
        self._entries = bytearray()
        self._spill: BinaryIO | None = None
        self._closed = False
        resources.callback(self._close)
        self.times = array("Q")
        self.latest: dict[tuple[int, int], int] = {}  # by thread: its last sample's time
        self.damaged = 0
        self.sections: Sequence[bytes] = ()  # which perf's records have no place for

    def scan(self, fd: int, start: int, end: int) -> int:
        """Adds samples that follow each other in a file, and says where it stopped."""
        events = self._events
        found = _samples.scan(fd, start, end, events.layouts, events.by_id, self.latest)
        stop, entries, times, damaged = found
        self._entries += entries
        self.times.frombytes(times)
        self.damaged += damaged
        if len(self.times) > MAX_SAMPLES:
            raise too_large(f"{MAX_SAMPLES:,} samples")
        return stop

    def add_expanded(self, misc: int, body: bytes) -> None:
        """A sample that was compressed."""
        self._spill = spill = self._spill or scratch_file(self._resources)
        start = spill.tell()
        spill.write(RECORD_HEADER.pack(RecordType.SAMPLE, misc, RECORD_HEADER.size + len(body)))
        spill.write(body)
        spill.flush()
        self.scan(spill.fileno(), start, spill.tell())

    def event_indexes(self) -> Sequence[int]:
        """Of each sample."""
        return array("H", self._entries)[_samples.EVENT_AT // 2 :: _samples.ENTRY_BYTES // 2]

    def read(self, number: int) -> Sample:
        if self._closed:
            raise ValueError("the recording is closed")
        if not (found := _samples.read(self._entries, number, self._events.layouts)):
            raise InputError("the recording changed while it was read", "Decode a copy of it.")
        index, (time, pid, tid, period, cpu), fields = found
        event, stack = self._events.all[index], Stack(*fields)
        if self.sections:
            stack.section = self.sections[number]
        if event.period is not None:
            period = event.period
        return Sample(time, pid, tid, stack, period, event.counter, cpu)

    def in_order(self, numbers: Sequence[int]) -> "Samples":
        times = array("Q", map(self.times.__getitem__, numbers))
        if any(map(gt, times, islice(times, 1, None))):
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
