"""Branch records, from packets or from text, on their way to the stack tracker."""

import re
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field

from ...model.call_events import Frame
from ...runtimes.registry import COROUTINE_SWITCH_SYMBOLS
from . import _stack

RECORD_WORDS = 4  # time, code, source, target: see branch.h
RECORD_BYTES = 8 * RECORD_WORDS
RUN_RECORDS = 4096  # about the most in one run
MAX_RECORDS = 32_000_000  # that are held, as branches or as call events

BranchRun = tuple[tuple[int, int], memoryview]  # (pid, tid), and records as 64-bit integers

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
    """The functions and errors grow as the runs are read."""

    functions: Functions
    runs: Iterable[BranchRun]  # each thread's are in order of time
    errors: Counter[str] = field(default_factory=Counter)
