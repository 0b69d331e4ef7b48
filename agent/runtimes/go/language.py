"""How Go's functions are named and entered."""

from ...arch import isa
from ...binaries.binary import Binary
from ...binaries.debug_info import DebugInfo
from ...binaries.symbols import Symbol
from ...disassembly.body import Body
from ...disassembly.sites import straight_line
from ...model.entry_point import Reading
from ...model.plan import Convention
from ..language import Language
from . import generics, requests
from .x86_64 import ARGUMENTS, STACK_CHECK_REGISTERS

_STACK_GUARDS = (16, 24)  # offsets in runtime.g


class Go(Language):
    convention = Convention("go", ARGUMENTS, on_coroutines=True, result_registers=ARGUMENTS)

    def __init__(self, binary: Binary) -> None:
        self._binary = binary

    def fragment(self, text: str) -> str:
        return super().fragment(text) if "::" in text else generics.fragment(text)

    def is_spelling_of(self, text: str, name: str) -> bool:
        return generics.is_instance_of(text, name) or super().is_spelling_of(text, name)

    def inlined(self, info: DebugInfo, text: str, near: int | None) -> list[int]:
        return [
            at
            for stem in generics.possible_stems(text)
            for name, at in info.inlined(stem, near)
            if name == text or generics.is_instance_of(text, name)
        ]

    def without_wrappers(self, copies: list[Symbol]) -> list[Symbol]:
        return generics.without_wrappers(self._binary, copies)

    def warnings(self, text: str, symbols: list[Symbol]) -> tuple[str, ...]:
        return generics.wrapper_warnings(self._binary, text, symbols)

    def request_readings(self, function: Symbol) -> tuple[Reading, ...]:
        return requests.request_readings(self._binary, function)

    def entry(self, body: Body, start: int) -> int:
        """A call whose stack must grow, or that is preempted, starts over from the top."""
        prologue = list(straight_line(body, start))
        return isa.after_stack_check(prologue, STACK_CHECK_REGISTERS, _STACK_GUARDS) or start
