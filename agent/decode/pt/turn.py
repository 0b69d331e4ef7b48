"""The part of a thread's exact events that belongs to a request timed at the socket."""

from array import array
from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Sequence

from ...model.call_events import FLAG_BITS, LEAVE, RESUMED, CallEvents, Frame
from ...tree import _calls


def from_turn(exact: CallEvents, start: int, stacks: Iterable[Sequence[Frame]]) -> CallEvents:
    """Before `start` the thread may have worked for other requests.

    Intel PT knows no caller that was entered before its history and outlasts it. So those come
    from the first of the request's sampled `stacks` that holds its outermost function.
    """
    times, codes = (memoryview(exact.events)[column::2] for column in (0, 1))
    start = max(start, times[0])
    position = bisect_right(times, start)
    if position == len(times):
        return CallEvents(exact.frames, array("q"))
    owners, opened, at = memoryview(_calls.owners(exact.events)).cast("q"), list[int](), position
    while at > 0 and (at := owners[at - 1]) >= 0:
        opened.insert(0, codes[at] | RESUMED * (at < bisect_left(times, start)))
    outermost = exact.frames[(opened[0] if opened else codes[position]) >> FLAG_BITS].name
    callers: Sequence[Frame] = ()
    for stack in stacks:
        if outermost in (names := [frame.name for frame in stack]):
            callers = stack[: names.index(outermost)]
            break
    added = (len(exact.frames) + depth << FLAG_BITS | RESUMED for depth in range(len(callers)))
    events = array("q", (word for code in (*added, *opened) for word in (start, code)))
    events += exact.events[2 * position :]
    events.extend((times[-1], LEAVE) * len(callers))
    return CallEvents([*exact.frames, *callers], events)
