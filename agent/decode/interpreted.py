"""Stacks in which an interpreter's frames stand among the native ones."""

from ..model.call_events import Frame
from ..model.snapshot import Stack
from ..runtimes.interface import FrameWeaver, NativeUnwinder, Walk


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
