"""The root of an `--until` call: the deepest frame that was there from its start to its end."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

_WORD = 8


class StackFrame(NamedTuple):
    function: int
    stack_pointer: int
    top: int  # its caller's stack pointer, which stays put; 0 for the outermost frame seen


@dataclass(frozen=True, slots=True)
class SharedFrame:
    function: int
    top: int
    holds_start: bool  # the start probe is a point in this very function

    def depth_in(self, stack: Sequence[StackFrame]) -> int | None:
        places = [(frame.function, frame.top) for frame in stack]
        place = self.function, self.top
        return places.index(place) if place in places else None


def stack_frames(functions: Sequence[int], stack_pointers: Sequence[int]) -> list[StackFrame]:
    """Innermost first; empty for a stack that was recorded without its stack pointers."""
    return list(map(StackFrame, functions, stack_pointers, (*stack_pointers[1:], 0)))


def shared_frame(
    start: int, during: Iterable[Sequence[StackFrame]], end: Sequence[StackFrame]
) -> SharedFrame | None:
    """Of the start only the stack pointer is known, and `end` is empty unless its probe was hit."""
    stacks = filter(None, during)
    reference = end or next(stacks, ())
    holder = [n for n, frame in enumerate(reference) if frame.stack_pointer - start in (0, _WORD)]
    above = [n for n, frame in enumerate(reference) if frame.stack_pointer > start]
    # Once the start's own frame is gone, only the end tells how far out the call reaches.
    if not (candidates := holder or (above if end else [])):
        return None
    depth = candidates[0]
    depths = {(frame.function, frame.top): n for n, frame in enumerate(reference)}
    for stack in stacks:
        places = ((frame.function, frame.top) for frame in stack)
        depth = max(depth, next((depths[place] for place in places if place in depths), 0))
    frame = reference[depth]
    return SharedFrame(frame.function, frame.top, frame.stack_pointer == start)
