"""Go as a runtime, and the places in its scheduler that are probed."""

from collections.abc import Sequence
from contextlib import suppress

from ...arch import isa
from ...binaries.binary import Binary
from ...binaries.elf import Elf
from ...disassembly.body import body_of
from ...disassembly.sites import body_around, entry_sites, site_of
from ...errors import InputError
from ...model.plan import RuntimeProbe, RuntimeSites, Site
from ...model.snapshot import Stack, Wait
from ..interface import Code, NativeUnwinder, Runtime, Walk
from . import stacks, waits
from .language import Go
from .standard_library import is_standard
from .table import GoTable, go_table, is_go_program
from .x86_64 import ARGUMENTS

_NO_TURNS = "it is a Go program, whose threads run goroutines and park without polling"


class GoRuntime(Runtime):
    stack_mark = stacks.MARK
    coroutine_switch = "gogo"
    coroutine_switch_symbols = ("gogo", "gogo.abi0", "runtime.gogo", "runtime.gogo.abi0")

    def function_table(self, elf: Elf) -> GoTable | None:
        return go_table(elf)

    def language(self, binary: Binary) -> Go | None:
        return Go(binary) if isinstance(binary.function_table, GoTable) else None

    def check_probeable(self, binary: Binary) -> None:
        if is_go_program(binary.elf) and not binary.function_table:
            cause = f"{binary.path} is a Go program whose function table cannot be read"
            raise InputError(cause, "Build it with Go 1.18 or later.", reason="bad_binary")

    def sites(self, binary: Binary) -> RuntimeSites:
        found = ("on_go_status", _status(binary)), ("on_go_recovery", _recovery(binary))
        name = Go.convention.runtime
        return RuntimeSites(
            probes=tuple(RuntimeProbe(program, site, name) for program, site in found if site),
            why_no_turns=_NO_TURNS if is_go_program(binary.elf) else "",
        )

    def is_internal(self, code: Code) -> bool:
        return bool(code.path) and is_standard(code.name, code.source)

    def cause_kind(self, code: Code) -> str:
        return "gc" if code.name in ("runtime.gcAssistAlloc", "runtime.gcStart") else ""

    def explain_wait(self, wait: Wait, functions: Sequence[str], wakers_peer: str) -> Wait | None:
        return waits.explain(wait, functions, wakers_peer)

    def unwind(self, stack: Stack, native: NativeUnwinder) -> Walk | None:
        return stacks.unwind_two_stacks(stack.registers, stack.memory, native)


def _starts(binary: Binary, name: str) -> list[int]:
    if not isinstance(table := binary.function_table, GoTable):
        return []
    return [each.start for each in table.search(name) if each.name == name]


def _status(binary: Binary) -> Site | None:
    """runtime.casgstatus, with its arguments in their registers."""
    for extent in filter(None, map(binary.extent, _starts(binary, "runtime.casgstatus"))):
        with suppress(InputError):
            body = body_of(binary, extent)
            start = Go(binary).entry(body, extent.start)
            first, cheap = entry_sites(binary, body, start, extent.name, ARGUMENTS[:3])
            return first if cheap.clobbered else cheap
    return None


def _recovery(binary: Binary) -> Site | None:
    """The call of gogo in runtime.recovery."""
    gogo = _starts(binary, "runtime.gogo")
    for start in _starts(binary, "runtime.recovery"):
        body = body_around(binary, start)
        for each in body.instructions.values() if body else ():
            if isa.target(each) in gogo:
                return site_of(binary, each)
    return None
