"""A fine histogram of a trigger's calls, for those triggers that need one."""

from ctypes import c_uint32

from . import layout
from .maps import Maps

_WRAP = 2**32


def bucket_limit(bucket: int) -> int:
    """The longest call that falls in it, in nanoseconds."""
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

    def take(self, index: int) -> tuple[dict[int, int], int]:
        """New calls, counted by the limits of their buckets; and the longest call ever."""
        histogram = self._histograms[c_uint32(index)]
        taken, self._taken[index] = self._taken[index], (counts := bytes(histogram.counts))
        if counts == taken:
            return {}, histogram.longest
        pairs = zip(memoryview(counts).cast("I"), memoryview(taken).cast("I"), strict=True)
        news = {
            bucket_limit(at): (now - old) % _WRAP
            for at, (now, old) in enumerate(pairs)
            if now != old
        }
        return news, histogram.longest
