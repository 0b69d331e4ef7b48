"""The types that every architecture takes and gives."""

from collections.abc import Iterator, Mapping, Sequence
from enum import Enum, auto
from typing import NamedTuple, Protocol


class Flow(Enum):
    NEXT = auto()
    CALL = auto()
    RETURN = auto()
    JUMP = auto()
    BRANCH = auto()  # a jump that may not be taken
    INDIRECT_JUMP = auto()
    BREAKPOINT = auto()
    TRAP = auto()
    INVALID = auto()


class Position(NamedTuple):
    """A place on the stack: so many bytes above the stack pointer, or the frame pointer."""

    offset: int
    from_frame_pointer: bool = False


class FrameRule(NamedTuple):
    """The caller's stack pointer is `base + offset`. Registers go by their DWARF numbers."""

    base: int
    offset: int
    saved: Sequence[tuple[int, int]]  # each register, and where it is from that stack pointer
    is_signal_frame: bool = False


class StoredSection(Protocol):
    @property
    def address(self) -> int: ...
    @property
    def data(self) -> memoryview: ...


class ObjectFile(Protocol):
    """What an architecture reads of an ELF file. Addresses are link-time ones."""

    @property
    def entry(self) -> int: ...
    @property
    def sections(self) -> Mapping[str, StoredSection]: ...
    def data(self, name: str, /) -> memoryview: ...
    def notes(self, section: str, owner: bytes, kind: int, /) -> Iterator[bytes]: ...
    def read(self, address: int, size: int, /) -> memoryview: ...
    def is_code(self, address: int, /) -> bool: ...
    def code(self) -> Iterator[tuple[int, memoryview]]: ...
