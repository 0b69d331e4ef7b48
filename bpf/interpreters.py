"""Which processes run an interpreter, and the notes that the interpreters' programs have taken."""

from collections.abc import Callable, Sequence
from ctypes import c_uint32

from . import layout
from .errors import BpfError
from .layout import SectionOf
from .loading import ProgramType
from .maps import Maps


class Interpreters:
    def __init__(self, maps: Maps, load: Callable[[str, ProgramType, int], int]) -> None:
        self._table = maps.open("interpreters", c_uint32, layout.InterpreterEntry)
        self._tick_walkers = maps.open("tick_walkers", c_uint32, c_uint32)
        self._wait_walkers = maps.open("wait_walkers", c_uint32, c_uint32)
        self._notes = maps.open("notes", c_uint32, layout.NoteSet)
        self._load = load
        self._refusals: dict[str, str] = {}
        self._walkers: list[str] = []

    def load(self, program: str) -> None:
        """Waits for the verifier, the first time. Raises BpfError."""
        if program in self._refusals:
            raise BpfError(self._refusals[program])
        if program in self._walkers:
            return
        index = c_uint32(len(self._walkers))
        for walkers, kind, constant in (
            (self._tick_walkers, ProgramType.PERF_EVENT, SectionOf.TICK),
            (self._wait_walkers, ProgramType.RAW_TRACEPOINT, SectionOf.WAIT),
        ):
            try:
                walkers[index] = c_uint32(self._load(program, kind, constant))
            except BpfError as error:
                self._refusals[program] = str(error)
                raise
        self._walkers.append(program)

    def add(self, pid: int, program: str, bias: int, words: Sequence[int]) -> None:
        """After `load`. Raises OSError when the table is full."""
        entry = layout.InterpreterEntry(self._walkers.index(program), bias)
        entry.words[: len(words)] = words
        self._table[c_uint32(pid)] = entry

    def remove(self, pid: int) -> None:
        self._table.discard(c_uint32(pid))

    def note(self, pid: int, key: int) -> bytes:
        """Empty when it has made way for another."""
        found = self._notes[c_uint32(key % layout.NOTE_SETS)]
        ways = zip(found.keys, found.notes, strict=True)
        return next((bytes(note.data) for its, note in ways if (its, note.pid) == (key, pid)), b"")
