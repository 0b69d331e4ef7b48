"""The records of one call or one process, gathered from the rings and kept within a bound."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import pairwise

from ...bpf.layout import RecordKind
from ...bpf.records import Prefix, StrandId, header_of, without_stack
from ..model.snapshot import Sample, Stack, Wait
from .records import stack_of, wait_of

_OVERHEAD_BYTES = 400  # Python's, for each record


@dataclass(slots=True)
class _Entry:
    prefix: Prefix
    record: bytes
    stride: int = 1  # how many ticks this one stands for, after thinning


@dataclass(slots=True)
class Findings:
    samples: list[Sample] = field(default_factory=list)
    waits: list[Wait] = field(default_factory=list)
    callers: Stack | None = None


class Evidence:
    def __init__(self, limit: int) -> None:
        self.limit = limit
        self.size = 0
        self._entries: list[_Entry] = []
        self._times: dict[StrandId, dict[int, int]] = defaultdict(dict)  # by sequence number
        self._thinned_at = 0

    def add(self, records: Iterable[bytes]) -> None:
        for record in records:
            prefix = Prefix.of(record)
            times = self._times[prefix.strand]
            if times.get(prefix.sequence) != prefix.time:
                times[prefix.sequence] = prefix.time
                self._entries.append(_Entry(prefix, record))
                self.size += len(record) + _OVERHEAD_BYTES
        if self.size > max(self.limit, self._thinned_at * 3 // 2):
            self._thin()

    def time_of(self, strand: StrandId, sequence: int) -> int | None:
        return self._times[strand].get(sequence)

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

    def only(self, strand: StrandId | None, end: int, start: int = 0, sent: int = 0) -> "Evidence":
        """A copy, with the records of one strand or of all, between two times.

        Those after `end` and up to `sent` are left out too, but leave no gap.
        """
        part, last = Evidence(self.limit), max(end, sent)
        for each in [strand] if strand else list(self._times):
            part._times[each] = {n: t for n, t in self._times[each].items() if start <= t <= last}
        part._entries = [
            _Entry(entry.prefix, entry.record, entry.stride)
            for entry in self._entries
            if start <= entry.prefix.time <= end and strand in (None, entry.prefix.strand)
        ]
        part.size = sum(len(entry.record) + _OVERHEAD_BYTES for entry in part._entries)
        return part

    def drop_before_gaps(self) -> None:
        """Keeps each strand's latest unbroken run. A quiet CPU's ring holds older scraps."""
        starts = dict.fromkeys(self._times, 0)
        for strand, times in self._times.items():
            for _, end, _ in _holes(times):
                starts[strand] = end
            self._times[strand] = {n: time for n, time in times.items() if time >= starts[strand]}
        self._entries = [e for e in self._entries if e.prefix.time >= starts[e.prefix.strand]]

    def gaps(self, bounds: dict[int, int] | None = None) -> list[tuple[int, int, int]]:
        """The start, end and count of each run of lost records.

        `bounds` gives times for the sequence numbers just before and just after a call's own.
        """
        strands = list(self._times.values()) or [{}]
        return [hole for times in strands for hole in _holes(times | (bounds or {}))]

    def findings(
        self, events: Sequence[str], include_kernel: bool, final_counts: Sequence[int] = ()
    ) -> Findings:
        found = Findings()
        gaps = self.gaps()
        next_sample: dict[tuple[StrandId, int], tuple[int, int]] = {}
        for entry in sorted(self._entries, key=lambda entry: -entry.prefix.time):
            prefix, header = entry.prefix, header_of(entry.record)
            if prefix.kind == RecordKind.WAIT:
                found.waits.append(wait_of(entry.record, include_kernel))
                continue
            stack = stack_of(entry.record, include_kernel) or Stack(0)
            if prefix.kind == RecordKind.CALLERS:
                found.callers = found.callers or stack
                continue
            period, event = header.period * entry.stride, None
            if (index := prefix.kind - RecordKind.COUNTER) >= 0:
                # It stands for the events up to the next record, unless records between are lost.
                last = (prefix.time, final_counts[index] if final_counts else 0)
                time, count = next_sample.get((prefix.strand, index), last)
                if not any(prefix.time <= start < time for start, _, _ in gaps):
                    period = max(count - header.count, header.period)
                next_sample[prefix.strand, index] = (prefix.time, header.count)
                event = events[index]
            found.samples.append(Sample(prefix.time, prefix.pid, prefix.tid, stack, period, event))
        found.samples.reverse()
        found.waits.reverse()
        return found


def _holes(times: dict[int, int]) -> Iterator[tuple[int, int, int]]:
    for (earlier, start), (later, end) in pairwise(sorted(times.items())):
        if later > earlier + 1:
            yield start, end, later - earlier - 1
