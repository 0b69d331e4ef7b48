"""Stacks compared by function: tuples of small numbers, outermost first."""

from collections.abc import Iterable

from ..model.call_events import Frame

Path = tuple[int, ...]


class FrameIndex:
    """Numbers frames, so that equal functions at different addresses get the same number."""

    def __init__(self) -> None:
        self.frames: list[Frame] = []
        self._numbers: dict[Frame, int] = {}

    def number(self, frame: Frame) -> int:
        number = self._numbers.setdefault(frame, len(self.frames))
        if number == len(self.frames):
            self.frames.append(frame)
        return number

    def path(self, frames: Iterable[Frame]) -> Path:
        return tuple(map(self.number, frames))


def shared_prefix(first: Path, second: Path) -> Path:
    for depth, (one, other) in enumerate(zip(first, second, strict=False)):
        if one != other:
            return first[:depth]
    return first[: len(second)]
