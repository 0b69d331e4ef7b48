"""A fine histogram of a trigger's calls, for those triggers that need one."""

from collections import Counter
from collections.abc import Iterator
from ctypes import c_uint32

from . import layout
from .maps import Maps

_WRAP = 2**32
_MOST_COPIES = 8
_BLOCK = 64  # buckets
_FINE = 2 << layout.LENGTH_BITS
_COARSE = layout.LENGTH_BUCKETS - _FINE


def _limit(bucket: int, threshold: int) -> int:
    """The longest call that falls in it, in nanoseconds. src/normal.c has the other half."""
    if bucket >= _COARSE:
        step = threshold // (2 * layout.LENGTH_BUCKETS) + 1
        return threshold + (bucket - _COARSE + 1 - _FINE // 2) * step
    shift = max(0, (bucket >> layout.LENGTH_BITS) - 1)
    return ((bucket - (shift << layout.LENGTH_BITS) + 1) << shift) * layout.LENGTH_UNIT - 1


def length_copies(cpus: int) -> int:
    return min(cpus, _MOST_COPIES)


def _growth(now: bytes, before: bytes) -> Iterator[tuple[int, int]]:
    """By bucket. Calls fall in few of them, so most blocks are passed over whole."""
    new, old = memoryview(now).cast("I"), memoryview(before).cast("I")
    for first in range(0, layout.LENGTH_BUCKETS, _BLOCK):
        block = slice(first * new.itemsize, (first + _BLOCK) * new.itemsize)
        if now[block] != before[block]:
            changed = (each for each in range(first, first + _BLOCK) if new[each] != old[each])
            yield from ((bucket, (new[bucket] - old[bucket]) % _WRAP) for bucket in changed)


class Lengths:
    def __init__(self, maps: Maps, cpus: int) -> None:
        self._histograms = maps.open("call_lengths", c_uint32, layout.CallLengths)
        self._copies = length_copies(cpus)
        self._taken: dict[int, bytes] = {}  # by key

    def _keys(self, index: int) -> range:
        return range(index, self._copies * layout.MAX_TRIGGERS, layout.MAX_TRIGGERS)

    def measure(self, index: int) -> bool:
        """False when there is no room."""
        empty = layout.CallLengths()
        for key in self._keys(index):
            if not self._histograms.insert(c_uint32(key), empty):
                self.forget(index)
                return False
            self._taken[key] = bytes(empty.counts)
        return True

    def forget(self, index: int) -> None:
        for key in self._keys(index):
            if self._taken.pop(key, None):
                self._histograms.discard(c_uint32(key))

    def take(self, index: int, threshold: int) -> tuple[Counter[int], int]:
        """New calls, counted by the limits of their buckets; and the longest call ever.

        `threshold` is the one that was in force for them.
        """
        news: Counter[int] = Counter()
        longest = 0
        for key in self._keys(index):
            histogram = self._histograms[c_uint32(key)]
            taken, self._taken[key] = self._taken[key], (counts := bytes(histogram.counts))
            longest = max(longest, histogram.longest)
            for bucket, calls in _growth(counts, taken) if counts != taken else ():
                news[_limit(bucket, threshold)] += calls
        return news, longest
