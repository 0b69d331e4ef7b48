"""What a runtime may add to the handling of plain machine code. Each default adds nothing."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Protocol

from ..binaries.binary import Binary
from ..binaries.elf import Elf
from ..binaries.files import Files
from ..binaries.function_table import FunctionTable
from ..binaries.symbol_lists import ListedSymbol
from ..model.call_events import Frame
from ..model.interpreter import Interpreter, LoadedInterpreter
from ..model.plan import RuntimeSites
from ..model.snapshot import Region, Stack, Wait
from .language import Language
from .memory import ProcessMemory

Walk = tuple[tuple[int, ...], tuple[int, ...], bool]  # addresses, stack pointers, complete


@dataclass(frozen=True, slots=True)
class NativeUnwinder:
    """A process's machine code at one moment, by run-time addresses."""

    walk: Callable[[Sequence[int], bytes], Walk]  # from registers, over a copy of one stack
    name_at: Callable[[int], str]
    frame_size_at: Callable[[int], int | None]
    path_at: Callable[[int], str] = lambda _: ""  # of the file that is mapped there
    # As `walk`, short of the first frame in that range of code; and its registers, if it has one.
    walk_until: Callable[[Sequence[int], bytes, range], tuple[Walk, Sequence[int]]] = lambda *_: (
        ((), (), False),
        (),
    )


@dataclass(frozen=True, slots=True)
class Woven:
    """A stack, innermost first: native frames by their addresses, and an interpreter's."""

    frames: Sequence[int | Frame]
    stack_pointers: Sequence[int]  # of each frame, or of none. Several may share one.
    complete: bool


class FrameWeaver:
    """Reads the stacks of one snapshot of a process that runs an interpreter."""

    def weave(self, stack: Stack, walk: Walk, native: NativeUnwinder) -> Woven | None:
        """`walk` is what native unwinding found; None leaves it as it is.

        The stack of a call's callers has no section of its own, and borrows a sample's.
        """
        return None

    def hides(self, code: "Code") -> bool:
        """Whether a native function is the interpreter's own machinery."""
        return False

    def explain(self, wait: Wait) -> Wait:
        """With the reason, or the waker, that only the runtime can tell."""
        return wait

    def explain_all(
        self, waits: Sequence[Wait], native_at: Callable[[int], NativeUnwinder]
    ) -> Sequence[Wait]:
        """For a runtime that needs a wait's neighbours, or its native frames at that time."""
        return [self.explain(each) for each in waits]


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
    name = ""  # of one that has an interpreter; a metric's label, and stored with snapshots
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

    def interpreter(self, binary: Binary) -> Interpreter | None:
        """If this file holds it. As for `sites`, it must be quick for others' files."""
        return None

    def weaver(self, loaded: LoadedInterpreter, memory: ProcessMemory) -> FrameWeaver | None:
        """`loaded` may come from a damaged file."""
        return None

    def is_internal(self, code: Code) -> bool:
        """Whether it belongs to the runtime or its standard library. Asked of every function."""
        return False

    def cause_kind(self, code: Code) -> str:
        """What time on the CPU under this function counts as, if not as `cpu`."""
        return ""

    def explain_wait(self, wait: Wait, functions: Sequence[str], wakers_peer: str) -> Wait | None:
        """With a better reason, if the functions that waited, innermost first, are its own.

        `wakers_peer` is that of the socket on which the waker spent most of the wait, if any.
        """
        return None

    def unwind(self, stack: Stack, native: NativeUnwinder) -> Walk | None:
        """Called only for a stack that ends with `stack_mark`."""
        return None

    def jit_symbols(self, regions: Sequence[Region], files: Files) -> JitSymbols | None:
        """Names for the code that the process with these regions has generated."""
        return None
