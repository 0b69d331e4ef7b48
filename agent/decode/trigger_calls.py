"""Finds the calls of a function in a thread's profile, as a probe would have."""

from bisect import bisect_left, bisect_right
from collections.abc import Iterator
from operator import itemgetter

from ..model.call_events import ESTIMATED, FLAG_BITS, RESUMED, CallEvents, Frame
from ..model.profile import MAX_CALLERS, Profile
from ..model.snapshot import Call, Outcome
from ..tree import _calls
from .function_names import names_function
from .states import kinds_of, times_of

_LONGEST = 2**63 - 1
_TIME = itemgetter(0)


def find_calls(thread: Profile, trigger: str, slower_than: int | None) -> Iterator[Profile]:
    """A recursive call counts once. In samples, calls made back to back look like one."""
    frames, events, samples = thread.timeline.frames, thread.timeline.events, thread.counter_samples
    wanted = bytes(names_function(trigger, frame.name) for frame in frames)
    threshold = -1 if slower_than is None else min(slower_than, _LONGEST)
    found = memoryview(_calls.outermost(events, wanted, threshold)).cast("q")
    if not found:
        return
    kinds = kinds_of(frames)
    owners = memoryview(_calls.owners(events)).cast("q")
    counts = sorted(thread.self_counts.items(), key=lambda count: count[0][0])
    positions = [position for (position, _), _ in counts]
    for entering, leaving in zip(found[::2], found[1::2], strict=True):
        start, code, end = events[2 * entering], events[2 * entering + 1], events[2 * leaving]
        callers: list[Frame] = []
        caller = entering
        while caller and (caller := owners[caller - 1]) >= 0 and len(callers) <= MAX_CALLERS:
            callers.append(frames[events[2 * caller + 1] >> FLAG_BITS])
        inside = events[2 * entering + 2 : 2 * leaving]
        own = counts[bisect_left(positions, entering) : bisect_left(positions, leaving)]
        # Only an exact record shows that a call both began and ended within it.
        whole = not code & (ESTIMATED | RESUMED) and end < thread.call.end
        outcome = Outcome.RETURNED if whole else Outcome.SNAPSHOT
        frame = frames[code >> FLAG_BITS]
        yield Profile(
            Call(trigger, frame.name, thread.call.thread, start, end, outcome, slower_than),
            thread.mode,
            thread.callgraph,
            thread.epoch_offset,
            CallEvents(frames, inside),
            times_of(inside, kinds, end - start),
            {(at - entering - 1, event): amount for (at, event), amount in own},
            samples[bisect_left(samples, start, key=_TIME) : bisect_right(samples, end, key=_TIME)],
            function=frame,
            callers=callers,
            estimated=bool(code & ESTIMATED),
            is_folded=thread.is_folded,
        )
