"""Go as a runtime."""

from collections.abc import Sequence

from ...binaries.binary import Binary
from ...binaries.elf import Elf
from ...errors import InputError
from ...model.plan import RuntimeSites
from ...model.snapshot import Stack, Wait
from ..interface import Code, NativeUnwinder, Runtime, Walk
from . import scheduler, stacks, waits
from .language import Go
from .standard_library import is_standard
from .table import GoTable, go_table, is_go_program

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
        why_no_turns = _NO_TURNS if is_go_program(binary.elf) else ""
        return RuntimeSites(
            probes=scheduler.probes(binary),
            sparing_probes=scheduler.sparing_probes(binary),
            why_no_turns=why_no_turns,
        )

    def is_internal(self, code: Code) -> bool:
        return bool(code.path) and is_standard(code.name, code.source)

    def cause_kind(self, code: Code) -> str:
        return "gc" if code.name in ("runtime.gcAssistAlloc", "runtime.gcStart") else ""

    def explain_wait(self, wait: Wait, functions: Sequence[str], wakers_peer: str) -> Wait | None:
        return waits.explain(wait, functions, wakers_peer)

    def unwind(self, stack: Stack, native: NativeUnwinder) -> Walk | None:
        return stacks.unwind_two_stacks(stack.registers, stack.memory, native)
