"""Stacks in which an interpreter's frames stand among the native ones."""

from collections.abc import Sequence

from ..model.call_events import Frame
from ..model.snapshot import Stack
from ..runtimes.interface import FrameWeaver, NativeUnwinder, Walk
from .paths import Path


class InterpretedStacks:
    """Each of the interpreter's frames gets a negative number, which serves as its address."""

    def __init__(self, weaver: FrameWeaver) -> None:
        self.weaver = weaver
        self._frames: list[Frame] = []
        self._addresses: dict[Frame, int] = {}

    def walk(self, stack: Stack, walk: Walk, native: NativeUnwinder) -> Walk:
        if not (woven := self.weaver.weave(stack, walk, native)):
            return walk
        addresses = (
            each if isinstance(each, int) else self._address(each) for each in woven.frames
        )
        return tuple(addresses), tuple(woven.stack_pointers), woven.complete

    def frame(self, address: int) -> Frame:
        return self._frames[~address]

    def _address(self, frame: Frame) -> int:
        if (address := self._addresses.get(frame)) is None:
            address = self._addresses[frame] = ~len(self._frames)
            self._frames.append(frame)
        return address


def is_interpreted(addresses: Sequence[int]) -> bool:
    return min(addresses, default=0) < 0


def depth_below(stack_pointer: int, walk: Walk) -> int | None:
    """How many frames lie within a call that native unwinding fell short of."""
    addresses, pointers, _ = walk
    depth = sum(each <= stack_pointer for each in pointers)
    return depth if is_interpreted(addresses[depth:]) and stack_pointer and pointers else None


def without_start_up(path: Path, frames: Sequence[Frame], outermost: int) -> Path:
    """libc's frames around the `outermost` interpreted one are seen only in shallow stacks."""
    depth = path.index(outermost) if outermost in path else 0
    return path[depth:] if all(frames[number].internal for number in path[:depth]) else path
