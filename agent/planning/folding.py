"""Functions with identical code, which a linker or compiler has folded to one address."""

from ...exporters.text import printable
from ..binaries import names
from ..binaries.binary import Binary
from ..binaries.symbols import Symbol

_MAX_NAMES = 64
_LISTED = 3


def folding_warnings(binary: Binary, text: str, symbols: list[Symbol]) -> tuple[str, ...]:
    others = sorted({name for each in symbols for name in _folded_with(binary, text, each)})
    if not others:
        return ()
    listed = ", ".join(others[:_LISTED]) + (" and others" if len(others) > _LISTED else "")
    warning = f"{text} shares its code with {printable(listed)}, whose calls count as its own"
    return (f"{warning}; to tell them apart, build without identical code folding",)


def _folded_with(binary: Binary, text: str, symbol: Symbol) -> set[str]:
    """An alias is one function under two names, and its calls are rightly that function's."""
    if binary.in_function_table(symbol.start):
        return set()
    here = [table[at] for table in binary.tables for at in table.indexes_at(symbol.start)]
    mangled = {each.name for each in here if names.is_mangled(each.name)}
    # Inline functions of C++ are weak too, but in C that marks an alias.
    plain = {names.origin(each.name) for each in here if each.name and not each.is_weak}
    plain = {name for name in plain if not names.is_mangled(name)}
    if any(name.startswith(("__", "_IO_")) for name in plain):  # a C library's inner name
        return set()
    functions = {names.signature(name): name for name in sorted(mangled)[:_MAX_NAMES]}
    info = binary.debug_info if plain and len(plain) + len(functions) > 1 else None
    if info and info.scopes(symbol.start):
        plain = info.defined(plain)
    functions |= {name: name for name in plain}
    if len(functions) < 2:
        return set()
    own = names.signature(symbol.name)
    return {
        names.readable(name) if names.qualified(name) != names.qualified(symbol.name) else signature
        for signature, name in functions.items()
        if signature != own and not names.is_spelling_of(text, name)
    }
