"""Puts Python's frames among the native ones, and explains waits for the GIL."""

import posixpath
import re
from bisect import bisect_right
from collections.abc import Iterator
from dataclasses import replace

from ...model.call_events import Frame
from ...model.interpreter import Query
from ...model.snapshot import Stack, Wait, WaitReason, WakerState
from ..interface import Code, FrameWeaver, NativeUnwinder, Walk, Woven
from ..memory import ProcessMemory
from .section import PythonSection, SectionFlag, read_function, read_section

UNKNOWN = Frame("[unknown]")
COLLECTOR = Frame("gc", internal=True, cause_kind=WaitReason.GC.value)
LIBRARY = re.compile(r"/lib(?:64)?/python3\.\d+\w?/|/(?:site|dist)-packages/|^<frozen ")
_LAUNCHER = re.compile(r"python[\d.]*")  # all that is left outside a shared libpython
_HOLDER_FRAMES = 32


class PythonWeaver(FrameWeaver):
    def __init__(self, pid: int, path: str, memory: ProcessMemory) -> None:
        self._pid = pid
        self._path = path
        self._memory = memory
        self._functions: dict[int, Frame | None] = {0: None}

    def weave(self, stack: Stack, walk: Walk, native: NativeUnwinder) -> Woven | None:
        """An entry from C lies in a native frame, so stack addresses give the order of the two.

        That needs no symbols, and holds however little of the native stack was unwound.
        """
        if not (section := read_section(stack.section)):
            return None
        if not walk[1]:
            return self._after_leaves(section, walk[0], native)
        addresses, pointers, complete = walk
        frames: list[int | Frame] = []
        places: list[int] = []
        taken, is_innermost = 0, True
        for place, functions in self._entries(section):
            if 0 < place < pointers[0]:  # a borrowed section's frames, which have returned
                is_innermost = False
                continue
            place = place or pointers[min(taken, len(pointers) - 1)]
            inner = bisect_right(pointers, place, taken)
            # Bytecode that runs during a collection is a finalizer's, or another thread's.
            if (
                is_innermost
                and section.flags & SectionFlag.COLLECTING
                and (inner > 1 or not complete)
            ):
                functions = [COLLECTOR, *functions]
            frames += (*addresses[taken:inner], *functions)
            places += (*pointers[taken:inner], *[place] * len(functions))
            taken, is_innermost = inner, False
        if not frames:
            return None
        if not section.flags & SectionFlag.WHOLE:  # Python's outer frames are missing
            return Woven(frames, places, False)
        return Woven([*frames, *addresses[taken:]], [*places, *pointers[taken:]], True)

    def _after_leaves(
        self, section: PythonSection, addresses: tuple[int, ...], native: NativeUnwinder
    ) -> Woven | None:
        """A chain of frame pointers places nothing, so it is used only up to the interpreter."""
        functions = self._named(section.frames)
        if section.flags & SectionFlag.COLLECTING:
            functions.insert(0, COLLECTOR)
        inside = (n for n, each in enumerate(addresses, 1) if native.path_at(each) == self._path)
        leaves = addresses[: next(inside, len(addresses))]
        whole = bool(section.flags & SectionFlag.WHOLE)
        return Woven([*leaves, *functions], (), whole) if functions else None

    def _entries(self, section: PythonSection) -> Iterator[tuple[int, list[Frame]]]:
        """The frames that each entry from C runs, innermost first. A last place may be 0."""
        self._learn(section.frames)
        functions = []
        for key, place in section.frames:
            if function := self._functions[key]:
                functions.append(function)
            if place and functions:
                yield place, functions
                functions = []
        if functions:
            yield 0, functions

    def _named(self, frames: list[tuple[int, int]]) -> list[Frame]:
        self._learn(frames)
        return list(filter(None, (self._functions[key] for key, _ in frames)))

    def _learn(self, frames: list[tuple[int, int]]) -> None:
        if keys := [key for key, _ in frames if key not in self._functions]:
            self._memory.prefetch(map(Query, keys))
            self._functions.update({key: self._frame(key) for key in keys})

    def _frame(self, key: int) -> Frame | None:
        if not (function := read_function(self._pid, key, self._memory.note(key))):
            return UNKNOWN
        # From 3.13, a frame of the interpreter's own checks what a class's __init__ returns.
        if function.name == function.file == "__init__":
            return None
        return Frame(*function, internal=bool(LIBRARY.search(function.file)))

    def hides(self, code: Code) -> bool:
        return code.path == self._path or bool(_LAUNCHER.fullmatch(posixpath.basename(code.path)))

    def explain(self, wait: Wait) -> Wait:
        """A wait for the GIL mostly ends by its own timer, so the holder stands for the waker."""
        section = read_section(wait.stack.section) if wait.stack else None
        if not section or not section.flags & SectionFlag.GIL_WAIT or wait.woken == wait.start:
            return wait
        if not section.holder:
            return replace(wait, reason=WaitReason.GIL)
        frames = self._named(section.holder_frames[:_HOLDER_FRAMES])
        if section.flags & SectionFlag.HOLDER_COLLECTING:
            frames.insert(0, COLLECTOR)
        names = "\n".join(frame.name for frame in frames)
        wait = replace(wait, waker=section.holder, waker_stack=names)
        return replace(
            wait, reason=WaitReason.GIL, waker_state=WakerState.RUNNING if names else None
        )
