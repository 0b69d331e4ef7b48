"""A rule is opaque bytes: how to get from a frame to its caller's, at one address."""

from collections.abc import Mapping, Sequence
from typing import final

@final
class Table:
    """An .eh_frame or .debug_frame section. Addresses are link-time ones."""

    def __new__(cls, data: memoryview, address: int, is_debug_frame: bool, /) -> Table: ...
    def entry(self, address: int, /) -> tuple[int, int, bool, int] | None:
        """Start, end, whether it has landing pads, and the start of the entry stored before it."""

    def next_start(self, address: int, /) -> int | None: ...
    def rule(self, address: int, /) -> bytes | None: ...

def make_rule(
    register: int, offset: int, saved: Sequence[tuple[int, int]], is_signal_frame: bool, /
) -> bytes:
    """The caller's stack pointer is `register + offset`; `saved` has (register, offset from it).

    Without a saved instruction pointer, the frame is the outermost one.
    """

def frame_size(rule: bytes, /) -> int | None:
    """Bytes from the stack pointer up to the return address, if the rule says it that way."""

def unwind(
    registers: Sequence[int],
    memory: bytes,
    interrupted: Mapping[int, bytes | bool],
    calling: Mapping[int, bytes | bool],
    /,
) -> tuple[tuple[int, ...], tuple[int, ...], bool]:
    """Addresses, stack pointers, and whether the outermost frame was reached.

    `interrupted` has the rules for instruction pointers, `calling` for return addresses less one.
    In place of a rule, True is code that cannot be unwound, and False is not code at all.
    """

def unwind_until(
    registers: Sequence[int],
    memory: bytes,
    interrupted: Mapping[int, bytes | bool],
    calling: Mapping[int, bytes | bool],
    code: tuple[int, int],
    /,
) -> tuple[tuple[tuple[int, ...], tuple[int, ...], bool], list[int]]:
    """Stops short of the first frame in `code`, and also gives its registers, if there is one."""
