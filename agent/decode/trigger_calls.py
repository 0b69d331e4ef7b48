"""Finds the calls of a function in a thread's history, as a probe would have."""

from bisect import bisect_left
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass

from ..model.call_events import ESTIMATED, FLAG_BITS, RESUMED, CallEvents, Frame
from ..model.snapshot import Call, Outcome, Thread
from ..tree import _calls
from .function_names import names_function
from .history import History
from .sampled import between

_LONGEST = 2**63 - 1


@dataclass(frozen=True, slots=True)
class FoundCall:
    call: Call
    history: History
    frame: Frame
    callers: list[Frame]  # innermost first
    estimated: bool


def find_calls(
    history: History, thread: Thread, trigger: str, slower_than: int | None, most_callers: int
) -> Iterator[FoundCall]:
    """A recursive call counts once. In samples, calls made back to back look like one."""
    frames, events = history.calls.frames, history.calls.events
    wanted = bytes(names_function(trigger, frame.name) for frame in frames)
    threshold = -1 if slower_than is None else min(slower_than, _LONGEST)
    found = memoryview(_calls.outermost(events, wanted, threshold)).cast("q")
    if not found:
        return
    owners = memoryview(_calls.owners(events)).cast("q")
    credits = sorted(history.credits.items(), key=lambda credit: credit[0][0])
    positions = [position for (position, _), _ in credits]
    for entering, leaving in zip(found[::2], found[1::2], strict=True):
        start, code, end = events[2 * entering], events[2 * entering + 1], events[2 * leaving]
        callers: list[Frame] = []
        caller = entering
        while caller and (caller := owners[caller - 1]) >= 0 and len(callers) < most_callers:
            callers.append(frames[events[2 * caller + 1] >> FLAG_BITS])
        own = credits[bisect_left(positions, entering) : bisect_left(positions, leaving)]
        inside = History(
            start,
            end,
            CallEvents(frames, events[2 * entering + 2 : 2 * leaving]),
            Counter({(at - entering - 1, event): amount for (at, event), amount in own}),
            between(history.counts, start, end + 1),
        )
        # Only an exact record shows that a call both began and ended within it.
        whole = not code & (ESTIMATED | RESUMED) and end < history.end
        outcome = Outcome.RETURNED if whole else Outcome.SNAPSHOT
        frame = frames[code >> FLAG_BITS]
        call = Call(trigger, frame.name, thread, start, end, outcome, slower_than)
        yield FoundCall(call, inside, frame, callers, bool(code & ESTIMATED))
