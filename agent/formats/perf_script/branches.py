"""From the branch lines of `perf script` text to the records that the stack tracker takes."""

from array import array
from collections import Counter, defaultdict
from dataclasses import dataclass, field

from ...decode.pt import _stack
from ...decode.pt.branches import MAX_RECORDS, RECORD_WORDS, RUN_RECORDS, Branches, Functions
from ...errors import InputError
from ...model.call_events import Frame
from .lines import too_large
from .syntax import BRANCH, Location, location

_KINDS = {
    "call": _stack.CALL,
    "return": _stack.RETURN,
    "jmp": _stack.JUMP,
    "jcc": _stack.JUMP | _stack.DIRECT,
}
_REASONS = {5: "pt_missing_code", 6: "pt_mismatch", 7: "pt_overflow"}  # by perf's error code


@dataclass(slots=True)
class _Thread:
    records: "array[int]" = field(default_factory=lambda: array("Q"))
    function: Frame | None = None  # None while it is out of sight
    time: int = 0


class BranchLines:
    def __init__(self) -> None:
        self._functions = Functions()
        self._errors: Counter[str] = Counter()
        self._threads: dict[tuple[int, int], _Thread] = defaultdict(_Thread)
        self._count = 0

    def add(self, key: tuple[int, int], time: int, text: str) -> bool:
        """Whether `text`, the line after its event's name, was understood."""
        match = BRANCH.fullmatch(text)
        source = match and location(match["source"])
        target = match and location(match["target"])
        if not match or not source or not target:
            return False
        edge, kind = (match["edge"] or "").lower(), (match["kind"] or "").lower()
        if not edge and not kind:
            if self._count:
                return False
            raise InputError(
                "the branch lines do not say which are calls and which are returns",
                "Print them again with: perf script --ns --itrace=be -F +pid,+flags,+addr",
            )
        thread = self._threads[key]
        if edge != "strt":
            self._be_at(thread, time, source)
        if edge == "end" or not target.address:
            self._gap(thread, time, _stack.STOP, source.address)
        elif edge:
            self._go(thread, time, _stack.RESUME, 0, target)
        elif kind not in _KINDS:  # into the kernel, or back
            self._gap(thread, time, _stack.STOP, source.address)
            self._go(thread, time, _stack.RESUME, 0, target)
        elif kind in ("call", "return") or target.frame != source.frame:
            self._go(thread, time, _KINDS[kind], source.address, target)
        thread.time = time
        return True

    def add_error(self, key: tuple[int, int], time: int, address: int, code: int) -> None:
        self._errors[_REASONS.get(code, "pt_bad_packet")] += 1
        if (thread := self._threads.get(key)) is not None:
            # perf gives the time at which it noticed. The loss began after the last branch.
            self._gap(thread, thread.time or time, _stack.ERROR, address)

    def finish(self) -> Branches:
        runs, size = [], RUN_RECORDS * RECORD_WORDS
        for key, thread in self._threads.items():
            if thread.function:  # it was last seen at its last line, even if that left no record
                self._gap(thread, thread.time, _stack.STOP, 0)
            words = memoryview(thread.records)
            runs += [(key, words[at : at + size]) for at in range(0, len(words), size)]
        return Branches(self._functions, runs, self._errors)

    def _be_at(self, thread: _Thread, time: int, place: Location) -> None:
        """Makes up for lines that are absent, such as the jumps that --itrace=cr leaves out."""
        if thread.function is None and place.address:
            self._go(thread, time, _stack.RESUME, 0, place)
        elif thread.function != place.frame and place.address:
            self._go(thread, thread.time, _stack.JUMP, 0, place)

    def _go(self, thread: _Thread, time: int, kind: int, source: int, target: Location) -> None:
        code = self._functions.code(target.frame) | _stack.AT_START * target.at_start
        self._record(thread, time, code | kind, source, target.address)
        thread.function = target.frame

    def _gap(self, thread: _Thread, time: int, kind: int, address: int) -> None:
        self._record(thread, time, kind, address, 0)
        thread.function = None

    def _record(self, thread: _Thread, *words: int) -> None:
        self._count += 1
        if self._count > MAX_RECORDS:
            raise too_large(f"{MAX_RECORDS:,} calls, returns and jumps")
        thread.records.extend(words)
