"""A fine histogram of a trigger's calls, for those triggers that need one."""

from collections import Counter
from ctypes import c_uint32

from . import layout
from .maps import Maps

_WRAP = 2**32
_FINE = 2 << layout.LENGTH_BITS
_COARSE = layout.LENGTH_BUCKETS - _FINE


def _limit(bucket: int, threshold: int) -> int:
    """The longest call that falls in it, in nanoseconds. src/normal.c has the other half."""
    if bucket >= _COARSE:
        step = threshold // (2 * layout.LENGTH_BUCKETS) + 1
        return threshold + (bucket - _COARSE + 1 - _FINE // 2) * step
    shift = max(0, (bucket >> layout.LENGTH_BITS) - 1)
    return ((bucket - (shift << layout.LENGTH_BITS) + 1) << shift) * layout.LENGTH_UNIT - 1


class Lengths:
    def __init__(self, maps: Maps) -> None:
        self._histograms = maps.open("call_lengths", c_uint32, layout.CallLengths)
        self._taken: dict[int, bytes] = {}

    def measure(self, index: int) -> bool:
        """False when there is no room."""
        empty = layout.CallLengths()
        if has_room := self._histograms.insert(c_uint32(index), empty):
            self._taken[index] = bytes(empty.counts)
        return has_room

    def forget(self, index: int) -> None:
        if self._taken.pop(index, None):
            self._histograms.discard(c_uint32(index))

    def take(self, index: int, threshold: int) -> tuple[Counter[int], int]:
        """New calls, counted by the limits of their buckets; and the longest call ever.

        `threshold` is the one that was in force for them.
        """
        histogram = self._histograms[c_uint32(index)]
        taken, self._taken[index] = self._taken[index], (counts := bytes(histogram.counts))
        news: Counter[int] = Counter()
        if counts != taken:
            pairs = zip(memoryview(counts).cast("I"), memoryview(taken).cast("I"), strict=True)
            for bucket, (now, before) in enumerate(pairs):
                if now != before:
                    news[_limit(bucket, threshold)] += (now - before) % _WRAP
        return news, histogram.longest
