"""A table of functions that a runtime keeps in its programs, beside ELF's and DWARF's."""

from collections.abc import Iterator
from typing import Protocol

from ..arch.interface import FrameRule
from .symbols import Symbol


class FunctionTable(Protocol):
    """For the code that it covers, it overrides symbols and call frame information.

    Names there are neither mangled nor suffixed, and any function may have landing pads.
    """

    def covering(self, address: int) -> Symbol | None: ...

    def search(self, text: str, fold_case: bool = False) -> Iterator[Symbol]: ...

    def source(self, address: int) -> tuple[str, int]:
        """The file and the line."""

    def frame_size(self, address: int) -> int | None:
        """Bytes from the stack pointer up to the return address."""

    def frame_rule(self, address: int) -> FrameRule: ...
