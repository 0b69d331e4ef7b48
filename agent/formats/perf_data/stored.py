"""Tailsnap's own section: what a snapshot holds that perf's records cannot say.

`stored_v1.py` defines its format. A release reads every earlier version.
"""

import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import msgspec

from ...model.snapshot import PtBuffer, Snapshot, Stack
from ...perf.format import Malformed
from .auxtrace import Chunk
from .events import MAX_TIME, Event
from .samples import SampleStore
from .stored_v1 import VERSION, SectionV1, SnapshotV1


class NewerVersion(Exception):
    pass


@dataclass(frozen=True, slots=True)
class Stored:
    """Samples go by their number in the file. The first `samples` are the snapshot's own."""

    snapshot: Snapshot  # its samples, stacks and PT bytes are left to perf's records
    counters: tuple[str | None, ...]  # for each event of the file; None for a tick
    samples: int
    wait_stacks: tuple[int | None, ...]
    callers: int | None
    pt_sizes: tuple[int, ...]  # without padding
    sections: tuple[bytes, ...] = ()  # of each sample's stack, or of none

    def encode(self) -> bytes:
        section = SectionV1(
            version=VERSION,
            snapshot=SnapshotV1.of(self.snapshot),
            counters=self.counters,
            samples=self.samples,
            wait_stacks=self.wait_stacks,
            callers=self.callers,
            pt_sizes=self.pt_sizes,
            sections=self.sections,
        )
        # Not msgspec's encoder, which refuses the surrogates that stand for invalid UTF-8.
        return json.dumps(msgspec.to_builtins(section), separators=(",", ":")).encode()

    def restore(
        self, events: Sequence[Event], store: SampleStore, chunks: Sequence[Chunk]
    ) -> Snapshot:
        def stack(number: int | None) -> Stack | None:
            return None if number is None else store.read(number).stack

        snapshot, pt = self.snapshot, self.snapshot.pt
        numbers = [n for n in (*self.wait_stacks, self.callers) if n is not None]
        if (
            not 0 <= self.samples <= len(store.times)
            or numbers != list(range(self.samples, len(store.times)))
            or not all(0 <= time < MAX_TIME for time in _times(snapshot))
            or len(self.sections) not in (0, len(store.times))
            or len(self.counters) != len(events)
            or len(self.wait_stacks) != len(snapshot.waits)
            or not len(chunks) == len(self.pt_sizes) == len(pt.buffers if pt else ())
        ):
            raise Malformed
        store.sections = self.sections
        for event, counter in zip(events, self.counters, strict=True):
            event.counter, event.period = counter, None
        pieces = zip(chunks, self.pt_sizes, strict=True)
        buffers = tuple(PtBuffer(chunk.data[:size], chunk.tid, chunk.cpu) for chunk, size in pieces)
        waits = zip(snapshot.waits, self.wait_stacks, strict=True)
        return replace(
            snapshot,
            samples=store.in_order(range(self.samples)),
            waits=tuple(replace(wait, stack=stack(number)) for wait, number in waits),
            call=snapshot.call and replace(snapshot.call, callers=stack(self.callers)),
            pt=pt and replace(pt, buffers=buffers),
        )


def _times(snapshot: Snapshot) -> Iterator[int]:
    for wait in snapshot.waits:
        yield from (wait.start, wait.woken, wait.end, wait.earlier_blocked, wait.earlier_runnable)
    for gap in snapshot.gaps:
        yield from gap
    if call := snapshot.call:
        yield from (call.start, call.end, call.blocked, call.runnable)
    if snapshot.pt:
        yield from (switch.time for switch in snapshot.pt.switches)


def decode_stored(data: bytes) -> Stored:
    """Raises Malformed or NewerVersion."""
    try:
        fields = json.loads(data, parse_int=_integer)
        if fields["version"] > VERSION:
            raise NewerVersion
        section = msgspec.convert(fields, SectionV1)
        return Stored(
            snapshot=section.snapshot.load(),
            counters=section.counters,
            samples=section.samples,
            wait_stacks=section.wait_stacks,
            callers=section.callers,
            pt_sizes=section.pt_sizes,
            sections=section.sections,
        )
    except (ValueError, TypeError, KeyError, RecursionError, msgspec.ValidationError):
        raise Malformed from None


def _integer(digits: str) -> int:
    if not -(2**63) <= (value := int(digits)) < 2**64:
        raise ValueError(digits)
    return value
