"""How compiled functions are named and entered. The defaults suit C, C++ and Rust."""

from ..arch import abi
from ..binaries import names
from ..binaries.debug_info import DebugInfo
from ..binaries.symbols import Symbol
from ..disassembly.body import Body
from ..model.entry_point import Reading
from ..model.plan import Convention


class Language:
    """`text` is a function's name as a trigger gives it."""

    convention = Convention("native", abi.C_ARGUMENTS, result_registers=abi.C_RESULTS)

    def fragment(self, text: str) -> str:
        """A piece of `text` that each of its symbols contains too."""
        return names.fragment(text)

    def is_spelling_of(self, text: str, name: str) -> bool:
        return names.is_spelling_of(text, name)

    def inlined(self, info: DebugInfo, text: str, near: int | None) -> list[int]:
        """Addresses of the function's inlined copies."""
        plain = names.without_templates(text).partition("(")[0].rpartition("::")[2]
        copies = info.inlined(plain or names.qualified(text), near)
        return [at for name, at in copies if name == plain or names.is_spelling_of(text, name)]

    def without_wrappers(self, copies: list[Symbol]) -> list[Symbol]:
        """Leaves out each copy that only leads to another, so that a call has one entry."""
        return copies

    def warnings(self, text: str, symbols: list[Symbol]) -> tuple[str, ...]:
        """About calls that probes on these symbols will not see."""
        return ()

    def request_readings(self, function: Symbol) -> tuple[Reading, ...]:
        """Where one of the language's known entry points has the fields of its request."""
        return ()

    def entry(self, body: Body, start: int) -> int:
        """The first address that each call of the function at `start` passes only once."""
        return start
