"""The list of runtimes, and the questions that other packages ask of them all."""

from collections.abc import Sequence
from dataclasses import replace

from ..binaries.binary import Binary, cached_binary
from ..binaries.elf import Elf
from ..binaries.files import Files
from ..binaries.function_table import FunctionTable
from ..model.call_events import Frame
from ..model.interpreter import Interpreter, LoadedInterpreter
from ..model.plan import RuntimeSites
from ..model.snapshot import Region, Stack
from .cpython.runtime import CPythonRuntime
from .go.runtime import GoRuntime
from .hotspot.runtime import HotSpotRuntime
from .interface import Code, FrameWeaver, JitSymbols, NativeUnwinder, Runtime, Walk
from .language import Language
from .memory import ProcessMemory
from .native import NativeRuntime
from .perf_map import PerfMapRuntime

# Where only one can answer, the earliest does.
RUNTIMES: tuple[Runtime, ...] = (
    GoRuntime(),
    CPythonRuntime(),
    HotSpotRuntime(),
    PerfMapRuntime(),
    NativeRuntime(),
)
STACK_MARKS = tuple(each.stack_mark for each in RUNTIMES if each.stack_mark)
COROUTINE_SWITCHES = tuple(each.coroutine_switch for each in RUNTIMES if each.coroutine_switch)
COROUTINE_SWITCH_SYMBOLS = tuple(s for each in RUNTIMES for s in each.coroutine_switch_symbols)
NATIVE = Language()


def open_binary(fd: int, path: str, files: Files) -> Binary:
    """Leaves `fd` to the caller. `files` serves for debug files until the next such call."""
    return cached_binary(fd, path, files, _function_table)


def _function_table(elf: Elf) -> FunctionTable | None:
    return next(filter(None, (each.function_table(elf) for each in RUNTIMES)), None)


def language_of(binary: Binary) -> Language:
    return next(filter(None, (each.language(binary) for each in RUNTIMES)), NATIVE)


def language_at(binary: Binary, address: int) -> Language:
    """A program in any language may have C linked in."""
    return language_of(binary) if binary.in_function_table(address) else NATIVE


def check_probeable(binary: Binary) -> None:
    for each in RUNTIMES:
        each.check_probeable(binary)


def sites(binary: Binary) -> RuntimeSites:
    found = [each.sites(binary) for each in RUNTIMES]
    return RuntimeSites(
        longjmp_landings=tuple(site for each in found for site in each.longjmp_landings),
        unwind_landings=tuple(site for each in found for site in each.unwind_landings),
        uses_longjmp=any(each.uses_longjmp for each in found),
        probes=tuple(probe for each in found for probe in each.probes),
        sparing_probes=tuple(probe for each in found for probe in each.sparing_probes),
        why_no_turns=next(filter(None, (each.why_no_turns for each in found)), ""),
    )


def interpreter(binary: Binary) -> Interpreter | None:
    return next(filter(None, (each.interpreter(binary) for each in RUNTIMES)), None)


def weaver(loaded: LoadedInterpreter, memory: ProcessMemory) -> FrameWeaver | None:
    owners = (each for each in RUNTIMES if each.name == loaded.interpreter.runtime)
    return next((each.weaver(loaded, memory) for each in owners), None)


def classified(frame: Frame, path: str = "", binary: Binary | None = None) -> Frame:
    """The frame, with what the runtimes know of it. `path` is the file that holds its code."""
    code = Code(frame.name, frame.file, path, binary)
    internal = frame.internal or any(each.is_internal(code) for each in RUNTIMES)
    kind = next(filter(None, (each.cause_kind(code) for each in RUNTIMES)), frame.cause_kind)
    return replace(frame, internal=internal, cause_kind=kind) if internal or kind else frame


def unwind(stack: Stack, native: NativeUnwinder) -> Walk | None:
    for each in RUNTIMES:
        if each.stack_mark and stack.memory.endswith(each.stack_mark):
            return each.unwind(stack, native)
    return None


def jit_symbols(regions: Sequence[Region], files: Files) -> list[JitSymbols]:
    return list(filter(None, (each.jit_symbols(regions, files) for each in RUNTIMES)))
