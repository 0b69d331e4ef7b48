"""Branch records, from packets or from text, on their way to the stack tracker."""

import re
from collections import Counter, defaultdict
from dataclasses import dataclass, field

from ...model.call_events import Frame
from ...runtimes.registry import COROUTINE_SWITCH_SYMBOLS
from . import _stack

RECORD_WORDS = 4  # time, code, source, target: see branch.h
RECORD_BYTES = 8 * RECORD_WORDS
MAX_RECORDS = 32_000_000  # 1 GB of them, and half as much again of call events

_ROLES = {
    _stack.STUB: r".*@plt|\.plt(\.\w+)?|__(x86|llvm)_(indirect_thunk|return_thunk|retpoline).*",
    _stack.RESOLVER: r"_dl_runtime_(resolve|profile).*",
    _stack.SWITCH: "|".join(
        [r"_*(swap|set)context|(jump|ontop)_fcontext", *map(re.escape, COROUTINE_SWITCH_SYMBOLS)]
    ),
    _stack.SETJMP: r"_*(GI_+)?(sig)?setjmp",
    _stack.RETHROW: r"_Unwind_Resume",
}


def role_of(name: str) -> int:
    """The flags for functions that do not simply call and return."""
    return sum(role for role, pattern in _ROLES.items() if re.fullmatch(pattern, name))


class Functions:
    """Numbers the frames that branch records refer to."""

    def __init__(self) -> None:
        self.frames: list[Frame] = []
        self._codes: dict[Frame, int] = {}

    def code(self, frame: Frame) -> int:
        """The part of a record's code that its target's function decides."""
        if frame not in self._codes:
            self._codes[frame] = len(self.frames) << _stack.FUNCTION_SHIFT | role_of(frame.name)
            self.frames.append(frame)
        return self._codes[frame]

    def number(self, frame: Frame) -> int:
        return self.code(frame) >> _stack.FUNCTION_SHIFT


@dataclass(frozen=True, slots=True)
class Branches:
    functions: Functions = field(default_factory=Functions)
    # For each (pid, tid), runs of records as 64-bit integers, in order of time.
    threads: dict[tuple[int, int], list[memoryview]] = field(
        default_factory=lambda: defaultdict(list)
    )
    errors: Counter[str] = field(default_factory=Counter)
