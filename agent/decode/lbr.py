"""Last branch record call stacks, which hold only the innermost few dozen calls."""

from dataclasses import dataclass

from ..model.snapshot import Stack

_MAX_STITCHED = 1024


@dataclass(frozen=True, slots=True)
class LbrStack:
    calls: tuple[tuple[int, int], ...]  # (from, to), innermost first
    complete: bool


class LbrStitcher:
    """Extends each of one thread's stacks with the older calls that its previous one held.

    This is an inference: the thread may have left those calls and come back by another way.
    So it is made only where the two stacks line up in exactly one place.
    """

    def __init__(self, depth: int) -> None:
        self._depth = depth
        self._previous = LbrStack((), False)
        self._previous_index = -1

    def stitch(self, stack: Stack) -> LbrStack:
        result = unstitched(stack, self._depth)
        if len(joins := self._joins(stack)) == 1:
            calls = stack.branches + self._previous.calls[joins[0] + 1 :]
            complete = self._previous.complete and len(calls) <= _MAX_STITCHED
            result = LbrStack(calls[:_MAX_STITCHED], complete)
        self._previous, self._previous_index = result, stack.branch_index
        return result

    def _joins(self, stack: Stack) -> list[int]:
        """Where the previous stack holds this one's oldest call."""
        oldest = stack.branches[-1]
        joins = [at for at, call in enumerate(self._previous.calls) if call == oldest]
        if self._depth and stack.branch_index >= 0 and self._previous_index >= 0:
            # The records are a ring, and a call keeps its slot for as long as it lasts.
            slot = stack.branch_index - (len(stack.branches) - 1)
            return [at for at in joins if (self._previous_index - at - slot) % self._depth == 0]
        return joins


def unstitched(stack: Stack, depth: int) -> LbrStack:
    return LbrStack(stack.branches, complete=not depth or len(stack.branches) < depth)
