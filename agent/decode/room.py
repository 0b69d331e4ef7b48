"""How much of a recording is held, so that memory follows the span limit and not the recording."""

from array import array
from collections.abc import Sequence
from dataclasses import dataclass

from ..model.call_events import Frame, TimeKind
from ..model.profile import MOST_SPANS
from . import _condense
from .function_names import names_function

_FEWEST_CALLS = 100_000
_CALLS_PER_SPAN = 4
_FRAMES_PER_CALL = 16
_FEWEST_WINDOWS = 64  # so a call moves by at most this share of the time so far
_GROWTH = 4


@dataclass(frozen=True, slots=True)
class Room:
    max_spans: int = 0  # of each trace; 0 is no limit
    triggers: Sequence[str] = ()  # the functions of which each call is a trace

    @property
    def calls(self) -> int:
        """As many as one thread's timeline holds before it folds."""
        if self.triggers or not self.max_spans:
            return MOST_SPANS
        return min(max(_FEWEST_CALLS, _CALLS_PER_SPAN * self.max_spans), MOST_SPANS)

    @property
    def stack_frames(self) -> int:
        """As many as all the different stacks may have, before the rarest are cut short."""
        return _FRAMES_PER_CALL * self.calls

    def is_trigger(self, frame: Frame) -> bool:
        return any(names_function(trigger, frame.name) for trigger in self.triggers)


class BoundedEvents:
    """Call events that fold as they arrive. Time, counts and the kinds of time stay exact."""

    def __init__(self, room: Room, cuts: Sequence[int] = ()) -> None:
        """No call is moved across a time in `cuts`."""
        self.events = array("q")
        self.limit = 4 * room.calls  # in integers. Past it, `fold` is due.
        self.is_folded = False  # more than the span limit would have folded it anyway
        self.room = room
        self._cuts = array("q", sorted(cuts))
        self._window = 0

    def fold(self, roles: bytes | bytearray, other: int, positions: list[int]) -> list[int]:
        """`other` is the code that enters [other]. Says where entries at `positions` went.

        First calls merge, over ever longer windows of time. Then the briefest lose their names,
        unless there are triggers: what is brief in a thread may be most of one of their calls.
        """
        events, shortest = self.events, 0
        widest = (events[-2] - events[0]) // _FEWEST_WINDOWS + 1
        self._window = self._window or widest * _FEWEST_WINDOWS * 32 // len(events) + 1
        self.is_folded |= bool(self.room.triggers) or not self.room.max_spans
        while True:
            options = self._cuts, self._window, shortest, other
            count, moves = _condense.condense(events, roles, *options)
            del events[2 * count :]
            moved = memoryview(moves).cast("i")
            positions = [moved[at] if at >= 0 else at for at in positions]
            if 2 * len(events) <= self.limit:
                return positions
            if self._window < widest:
                self._window = min(self._window * _GROWTH, widest)
            elif not self.room.triggers and shortest * _GROWTH < self._window:
                shortest = shortest * _GROWTH or self._window // 4096 + 1
                self.is_folded = True
            else:
                self.limit = 2 * len(events)
                return positions


def folding_role(frame: Frame, is_pinned: bool) -> int:
    if is_pinned:
        return _condense.PINNED
    return _condense.PLAIN if frame.kind is TimeKind.ON_CPU else _condense.KEPT
