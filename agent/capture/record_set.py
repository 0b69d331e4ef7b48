"""The records of one call or one process, gathered from the rings and kept within a bound."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

from ...bpf.layout import RecordHeader, RecordKind
from ...bpf.records import Prefix, StrandId, header_of, without_stack
from ..model.snapshot import Sample, Stack, Wait
from .holders import HolderRecords
from .records import stack_of, wait_of
from .seen_records import Hole, SeenRecords
from .shared_loops import Sighting

_OVERHEAD_BYTES = 400  # Python's, for each record
_NOT_SAMPLES = (RecordKind.WAIT, RecordKind.CALLERS)


@dataclass(slots=True)
class _Entry:
    prefix: Prefix
    record: bytes
    stride: int = 1  # how many ticks this one stands for, after thinning


class RecordSet:
    def __init__(self, limit: int) -> None:
        self.limit = limit
        self.size = 0
        self.holders = HolderRecords()
        self._entries: list[_Entry] = []
        self._seen: dict[StrandId, SeenRecords] = defaultdict(SeenRecords)
        self._thinned_at = 0

    def add(self, records: Iterable[bytes]) -> None:
        for record in records:
            prefix = Prefix.of(record)
            if self._seen[prefix.strand].add(prefix.sequence, prefix.time):
                self._entries.append(_Entry(prefix, record))
                self.size += len(record) + _OVERHEAD_BYTES
        if self.size > max(self.limit, self._thinned_at * 3 // 2):
            self._thin()

    def shrink(self, limit: int) -> bool:
        """Returns whether thinning could bring it down to that size."""
        before = None
        while self.size > limit and self.size != before:
            before = self.size
            self._thin()
        return self.size <= limit

    def add_holders(self, holders: HolderRecords) -> None:
        """Once the call's own are all here."""
        self.holders = holders
        self.size += holders.size

    def time_of(self, strand: StrandId, sequence: int) -> int | None:
        return self._seen[strand].time_of(sequence)

    def _thin(self) -> None:
        """Halves the bulkiest kinds of record. A wait keeps its times, and loses only its stack."""
        series: dict[tuple[StrandId, int], list[_Entry]] = defaultdict(list)
        for entry in sorted(self._entries, key=lambda entry: entry.prefix.time):
            series[entry.prefix.strand, entry.prefix.kind].append(entry)
        sizes: Counter[int] = Counter()
        for entry in self._entries:
            sizes[entry.prefix.kind] += len(entry.record)
        bulky = {kind for kind, size in sizes.items() if 2 * size >= max(sizes.values())}
        self._entries = []
        for (_, kind), entries in series.items():
            if kind == RecordKind.WAIT and kind in bulky:
                heavy = [entry for entry in entries if entry.record != without_stack(entry.record)]
                heavy.sort(key=lambda each: each.prefix.time - header_of(each.record).wait.start)
                for entry in heavy[: len(heavy) // 2]:
                    entry.record = without_stack(entry.record)
            elif kind != RecordKind.CALLERS and kind in bulky:
                for kept, dropped in zip(entries[::2], entries[1::2], strict=False):
                    kept.stride += dropped.stride
                entries = entries[::2]
            self._entries += entries
        self.size = sum(len(entry.record) + _OVERHEAD_BYTES for entry in self._entries)
        self._thinned_at = self.size
        numbers = defaultdict(set)
        for entry in self._entries:
            numbers[entry.prefix.strand].add(entry.prefix.sequence)
        for strand, seen in self._seen.items():
            seen.forget_times(numbers[strand])

    def only(self, strand: StrandId | None, end: int, start: int = 0, sent: int = 0) -> "RecordSet":
        """A copy, with the records of one strand or of all, between two times.

        Those after `end` and up to `sent` are left out too, but leave no gap.
        """
        part, last = RecordSet(self.limit), max(end, sent)
        for each in [strand] if strand else list(self._seen):
            part._seen[each] = self._seen[each].between(start, last)
        part._entries = [
            _Entry(entry.prefix, entry.record, entry.stride)
            for entry in self._entries
            if start <= entry.prefix.time <= end and strand in (None, entry.prefix.strand)
        ]
        part.size = sum(len(entry.record) + _OVERHEAD_BYTES for entry in part._entries)
        return part

    def drop_before_gaps(self) -> None:
        """Keeps each strand's latest unbroken run. A quiet CPU's ring holds older scraps."""
        starts = {}
        for strand, seen in self._seen.items():
            starts[strand] = max((end for _, end, _ in seen.holes({})), default=0)
            self._seen[strand] = seen.between(starts[strand], 2**64)
        self._entries = [e for e in self._entries if e.prefix.time >= starts[e.prefix.strand]]

    def gaps(self, bounds: dict[int, int] | None = None) -> list[Hole]:
        """The start, end and count of each run of lost records.

        `bounds` gives times for the sequence numbers just before and just after a call's own.
        """
        strands = list(self._seen.values()) or [SeenRecords()]
        return [hole for seen in strands for hole in seen.holes(bounds or {})]

    def _newest_first(self, wanted: Callable[[int], bool]) -> list[_Entry]:
        entries = (entry for entry in self._entries if wanted(entry.prefix.kind))
        return sorted(entries, key=lambda entry: -entry.prefix.time)

    def callers(self, include_kernel: bool) -> Stack | None:
        for entry in self._newest_first(lambda kind: kind == RecordKind.CALLERS):
            return stack_of(entry.record, include_kernel) or Stack(0)
        return None

    def sightings(self) -> list[Sighting]:
        """Of its ticks and waits, in order of time."""
        found = []
        for entry in self._newest_first(lambda kind: kind in (RecordKind.TICK, RecordKind.WAIT)):
            header = header_of(entry.record)
            is_wait, reach = header.kind == RecordKind.WAIT, header.period * entry.stride // 2
            times = (
                (header.wait.start, header.time)
                if is_wait
                else (header.time - reach, header.time + reach)
            )
            found.append(Sighting(*times, header.task, is_wait))
        return found[::-1]

    def wait_headers(self) -> list[RecordHeader]:
        """The latest first."""
        entries = self._newest_first(lambda kind: kind == RecordKind.WAIT)
        return [header_of(entry.record) for entry in entries]

    def waits(self, include_kernel: bool) -> tuple[Wait, ...]:
        entries = self._newest_first(lambda kind: kind == RecordKind.WAIT)
        waits = tuple(wait_of(entry.record, include_kernel) for entry in reversed(entries))
        return self.holders.added_to(waits, include_kernel)

    def samples(
        self, events: Sequence[str], include_kernel: bool, final_counts: Sequence[int] = ()
    ) -> list[Sample]:
        samples, gaps = [], self.gaps()
        next_sample: dict[tuple[StrandId, int], tuple[int, int]] = {}
        for entry in self._newest_first(lambda kind: kind not in _NOT_SAMPLES):
            prefix, header = entry.prefix, header_of(entry.record)
            stack = stack_of(entry.record, include_kernel) or Stack(0)
            period, event = header.period * entry.stride, None
            if (index := prefix.kind - RecordKind.COUNTER) >= 0:
                # It stands for the events up to the next record, unless records between are lost.
                last = (prefix.time, final_counts[index] if final_counts else 0)
                time, count = next_sample.get((prefix.strand, index), last)
                if not any(prefix.time <= start < time for start, _, _ in gaps):
                    period = max(count - header.count, header.period)
                next_sample[prefix.strand, index] = (prefix.time, header.count)
                event = events[index]
            samples.append(Sample(prefix.time, prefix.pid, prefix.tid, stack, period, event))
        return samples[::-1]
