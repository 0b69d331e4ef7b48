"""A call's profile: all that the decoder found out, typed and unpruned."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from ...exporters.model import Trace
from .call_events import CallEvents, Frame
from .snapshot import Call, CallgraphMode, Mode

MAX_CALLERS = 64
MOST_SPANS = 250_000  # what a full timeline can hold
MAX_COUNT = 2**63 - 1  # what the output formats can hold

# How many clock ticks, or how many of a counter's events, fell in each frame itself. The key is
# the position of the event that entered the frame (-1 for the call itself), and the counter's
# name (None for ticks).
SelfCounts = dict[tuple[int, str | None], int]
CounterSample = tuple[int, str, int]  # time, counter, how many events


@dataclass(frozen=True, slots=True)
class Times:
    """Nanoseconds of each `TimeKind`. They add up to the call's duration."""

    on_cpu: int
    blocked: int
    runnable: int
    unknown: int


@dataclass(frozen=True, slots=True)
class Summary:
    """As much of a profile as metrics need."""

    coverage: float
    counts: Mapping[str, int]  # by counter


@dataclass(frozen=True, slots=True)
class Profile:
    """Of one call, or of a whole thread. Times are on the snapshot's clock."""

    call: Call
    mode: Mode
    callgraph: CallgraphMode
    epoch_offset: int
    timeline: CallEvents = field(repr=False)  # the frames below the call's own
    times: Times
    self_counts: SelfCounts = field(repr=False)
    counter_samples: Sequence[CounterSample] = field(repr=False)  # in order of time
    function: Frame | None = None  # the call's own frame, if a stack showed it
    # Innermost first. More than MAX_CALLERS of them may not be all.
    callers: Sequence[Frame] = ()
    estimated: bool = False  # the call's start and end come from samples
    is_folded: bool = False  # there was more than the decoder could hold

    @property
    def coverage(self) -> float:
        """The share of the call's time that is accounted for."""
        duration = self.call.end - self.call.start
        return 1 - self.times.unknown / duration if duration else 1.0

    def summary(self) -> Summary:
        """A count that was read for the call wins over the sum of its samples."""
        sampled: Counter[str] = Counter()
        for (_, counter), count in self.self_counts.items():
            if counter is not None:
                sampled[counter] += count
        counts = {counter: min(count, MAX_COUNT) for counter, count in sampled.items()}
        return Summary(self.coverage, {**counts, **self.call.counts})


@dataclass(frozen=True, slots=True)
class DecodeResult:
    """What leaves the sandbox for one snapshot. A profile can be too large to."""

    traces: tuple[tuple[Trace, Summary], ...]
    errors: Mapping[str, int]  # by a reason fit for a metric label
