"""Joins exact events with what was recorded beside them: waits, and samples from before."""

from array import array
from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from operator import attrgetter

from ...model.call_events import FLAG_BITS, LEAVE, RESUMED, CallEvents, Frame
from ...model.snapshot import Call, Outcome, Wait
from ...runtimes.registry import COROUTINE_SWITCHES
from ...tree import _calls
from ..function_names import names_function
from ..states import GAP_FRAMES

# PT's clock moves in steps, so it can differ from a probe's by this many nanoseconds.
_SKEW = 2_000
# Where the call's frame is looked for, before its end. An exception is seen only once it lands.
_LOOK_BACK = (0, _SKEW, 20_000)


@dataclass(frozen=True, slots=True)
class Spliced:
    events: CallEvents  # what the call called, without a frame for the call itself
    exact_from: int


def with_waits(
    calls: CallEvents, waits: Sequence[Wait], frames_of: Callable[[Wait], tuple[Frame, Frame]]
) -> CallEvents:
    """Where a wait covers part of a gap, that part becomes its blocked and runnable leaves."""
    events, times = calls.events, memoryview(calls.events)[::2]
    by_gap = defaultdict(list)
    for wait in sorted(waits, key=attrgetter("start")):
        at = bisect_right(times, (wait.start + wait.end) // 2) - 1
        if at >= 0 and events[2 * at + 1] >= 0 and _frame(calls, at) in GAP_FRAMES:
            by_gap[at].append(wait)
    if not by_gap:
        return calls
    added: dict[Frame, int] = {}
    result, copied = array("q"), 0
    for at, inside in sorted(by_gap.items()):
        result += events[copied : 2 * at]
        now, gap, end, _ = events[2 * at : 2 * at + 4]
        parts = []
        for wait in inside:
            blocked, runnable = (
                added.setdefault(frame, len(calls.frames) + len(added)) << FLAG_BITS
                for frame in frames_of(wait)
            )
            parts += [(wait.start, gap), (wait.woken, blocked), (wait.end, runnable)]
        for until, code in (*parts, (end, gap)):
            if now < min(until, end):
                result.extend((now, code, min(until, end), LEAVE))
                now = min(until, end)
        copied = 2 * at + 4
    result += events[copied:]
    return CallEvents([*calls.frames, *added], result)


def splice(call: Call, exact: CallEvents, sampled: Callable[[int], CallEvents]) -> Spliced:
    """Cuts `call` out of its thread. `sampled(until)` explains the part that PT does not reach.

    The sampled events keep their positions. A frame open on both sides of the seam becomes one,
    and stays marked as estimated.
    """
    thread = _Thread(exact)
    start, end = thread.reach(call), max(call.start, call.end)
    if start >= end:
        return Spliced(sampled(end), end)
    root, last = thread.find(call, start)
    if root is not None and exact.events[2 * root + 1] & RESUMED:
        start = max(start, thread.times[root])
    framed = root is not None and call.return_address and start == call.start
    first = min(thread.position(start - _SKEW if framed else start), last)
    if root is not None:
        first = max(first, root + 1)
    opened, unclosed = thread.stack(first), thread.stack(last)
    if first == last and (not opened or _frame(exact, opened[-1]) in GAP_FRAMES):
        return Spliced(sampled(end), end)

    outer = 0  # how many of the open frames are the call and its callers
    if root is not None:
        outer = opened.index(root) + 1
    elif call.outcome != Outcome.SNAPSHOT and (start == call.start or not call.return_address):
        outer = _shared(opened, unclosed)
    inner = opened[outer:]

    frames, events, kept, around = exact.frames, array("q"), 0, 0
    if start > call.start:
        earlier = sampled(start)
        frames = list(frames)
        events = earlier.renumbered(frames)
        before = [_frame(earlier, at).name for at in _open_at_end(earlier, start)]
        after = [_frame(exact, at).name for at in inner]
        if root is None and call.return_address and after and after[0] in before:
            around = before.index(after[0])  # all of PT's history lies deep in one callee
        kept = _shared(before[around:], after)
        del events[len(events) - 2 * (around + kept) :]
    for at in inner[kept:]:
        events.extend((start, exact.events[2 * at + 1] | (RESUMED * (thread.times[at] < start))))
    offset = len(events) - 2 * first
    events += exact.events[2 * first : 2 * last]
    early, late = bisect_left(thread.times, start), bisect_right(thread.times, end)
    for at in *range(first, min(early, last)), *range(max(first, late), last):
        events[offset + 2 * at] = start if at < early else end
    events.extend((end, LEAVE) * (around + len(unclosed) - outer))
    return Spliced(CallEvents(frames, events), start)


class _Thread:
    def __init__(self, calls: CallEvents) -> None:
        self._calls = calls
        self._owners = memoryview(_calls.owners(calls.events)).cast("q")
        self.times = memoryview(calls.events)[::2]

    def stack(self, position: int) -> list[int]:
        """Where each frame that is open before `position` was entered, outermost first."""
        entered = []
        while position > 0 and (position := self._owners[position - 1]) >= 0:
            entered.append(position)
        return entered[::-1]

    def position(self, time: int) -> int:
        """Of the first event at `time` or later, past those for frames that were open already."""
        low, high = bisect_left(self.times, time), bisect_right(self.times, time)
        for at in reversed(range(low, high)):
            if (code := self._calls.events[2 * at + 1]) >= 0 and code & RESUMED:
                return at + 1
        return low

    def reach(self, call: Call) -> int:
        """The time from which the thread's events are the call's."""
        if not self.times or self.times[-1] <= call.start:
            return max(call.start, call.end)
        start = max(call.start, self.times[0])
        wanted = bytes(
            any(names_function(switch, frame.name) for switch in COROUTINE_SWITCHES)
            for frame in self._calls.frames
        )
        if call.outcome == Outcome.SNAPSHOT or not any(wanted):
            return start
        # Before the last switch the thread ran other coroutines. Unless the call's end was seen
        # on this thread, it may have done so afterwards too.
        left = memoryview(_calls.outermost(self._calls.events, wanted, -1)).cast("q")[1::2]
        count = bisect_left(left, call.end, key=self.times.__getitem__)
        if count and (switched := self.times[left[count - 1]]) > call.start:
            return call.end if call.outcome == Outcome.STILL_RUNNING else switched
        return start

    def find(self, call: Call, start: int) -> tuple[int | None, int]:
        """The position that enters the call's frame, if PT saw it, and the one after its part."""
        last = bisect_left(self.times, call.end)
        if call.outcome == Outcome.SNAPSHOT:
            return None, last
        seen: dict[int, int] = {}
        for back in _LOOK_BACK:
            if call.end - back > start:
                position = bisect_left(self.times, call.end - back)
                for at in self.stack(position):
                    if names_function(call.function, _frame(self._calls, at).name):
                        seen.setdefault(at, position)
        if not seen:
            return None, last
        root = min(seen, key=lambda at: (abs(self.times[at] - call.start), at))
        if call.return_address and call.outcome == Outcome.RETURNED:
            last = bisect_left(self.times, call.end + _SKEW)
        return root, next((at for at in range(seen[root], last) if self._owners[at] < root), last)


def _frame(calls: CallEvents, position: int) -> Frame:
    return calls.frames[calls.events[2 * position + 1] >> FLAG_BITS]


def _shared(one: Sequence[object], other: Sequence[object]) -> int:
    """The length of their common beginning."""
    pairs = enumerate(zip(one, other, strict=False))
    return next((count for count, (a, b) in pairs if a != b), min(len(one), len(other)))


def _open_at_end(calls: CallEvents, end: int) -> list[int]:
    """Where the frames that last until `end` were entered, outermost first."""
    position = len(calls.events) // 2
    while position and calls.events[2 * position - 2 : 2 * position] == array("q", (end, LEAVE)):
        position -= 1
    return _Thread(calls).stack(position)
