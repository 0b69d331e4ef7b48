"""Attributes samples to the calls that Intel PT saw."""

from bisect import bisect_right
from collections import Counter
from collections.abc import Iterable, Sequence

from ..model.call_events import FLAG_BITS, CallEvents, Frame
from ..model.profile import SelfCounts
from ..tree import _calls
from .thread_samples import ThreadSamples

# A sample arrives a little after its cause, and PT's clock advances in steps. So the function
# that a sample names is looked for among this many events on each side of its time.
_WINDOW = 64


def exact_counts(calls: CallEvents, samples: ThreadSamples, frames: Sequence[Frame]) -> SelfCounts:
    """`frames` are those of the samples' paths."""
    counts: SelfCounts = Counter()
    owners: Sequence[int] = ()
    times, codes = (memoryview(calls.events)[column::2] for column in (0, 1))
    for sample in samples.ticks + samples.counts:
        owners = owners or memoryview(_calls.owners(calls.events)).cast("q")
        at = bisect_right(times, sample.time) - 1
        # PT knows no inlined functions, and may not follow the kernel.
        names = [frames[number].name for number in reversed(sample.path)]
        nearest: dict[str, int] = {}
        for position in _outwards(at, len(times)):
            if (owner := owners[position]) >= 0:
                name = calls.frames[codes[owner] >> FLAG_BITS].name
                nearest.setdefault(name, owner)
                if not names or name == names[0]:
                    break
        running = owners[at] if at >= 0 else -1
        owner = next((nearest[name] for name in names if name in nearest), running)
        counts[owner, sample.event] += sample.weight
    return counts


def _outwards(middle: int, count: int) -> Iterable[int]:
    for distance in range(_WINDOW):
        for position in middle - distance, middle + distance + 1:
            if 0 <= position < count:
                yield position
