"""What a runtime may add to the handling of plain machine code. Each default adds nothing."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Protocol

from ..binaries.binary import Binary
from ..binaries.elf import Elf
from ..binaries.files import Files
from ..binaries.function_table import FunctionTable
from ..binaries.symbol_lists import ListedSymbol
from ..model.plan import RuntimeSites
from ..model.snapshot import Region, Stack
from .language import Language

Walk = tuple[tuple[int, ...], tuple[int, ...], bool]  # addresses, stack pointers, complete


@dataclass(frozen=True, slots=True)
class NativeUnwinder:
    """A process's machine code at one moment, by run-time addresses."""

    walk: Callable[[Sequence[int], bytes], Walk]  # from registers, over a copy of one stack
    name_at: Callable[[int], str]
    frame_size_at: Callable[[int], int | None]


@dataclass(frozen=True, slots=True)
class Code:
    """A function, as far as it is known."""

    name: str  # as its span is named
    source: str = ""
    path: str = ""  # of the file that holds its machine code; empty for generated code
    binary: Binary | None = None


class JitSymbols(Protocol):
    def find(self, address: int) -> ListedSymbol | None: ...


class Runtime:
    # What its BPF file ends a copy of a stack with, when it has added to the copy.
    stack_mark = b""
    # For Intel PT: the function that resumes a coroutine, and every symbol that it goes by.
    coroutine_switch = ""
    coroutine_switch_symbols: tuple[str, ...] = ()

    def function_table(self, elf: Elf) -> FunctionTable | None:
        return None

    def language(self, binary: Binary) -> Language | None:
        """That of the functions in its table, if the file has one."""
        return None

    def check_probeable(self, binary: Binary) -> None:
        """Raises InputError for a file of its own in which no call can be timed safely."""

    def sites(self, binary: Binary) -> RuntimeSites:
        """This runs for every file that a process maps, so it must be quick for others' files."""
        return RuntimeSites()

    def is_internal(self, code: Code) -> bool:
        """Whether it belongs to the runtime or its standard library. Asked of every function."""
        return False

    def cause_kind(self, code: Code) -> str:
        """What time on the CPU under this function counts as, if not as `cpu`."""
        return ""

    def unwind(self, stack: Stack, native: NativeUnwinder) -> Walk | None:
        """Called only for a stack that ends with `stack_mark`."""
        return None

    def jit_symbols(self, regions: Sequence[Region], files: Files) -> JitSymbols | None:
        """Names for the code that the process with these regions has generated."""
        return None
