"""Go compiles a generic function once for each shape of its type arguments.

`F[go.shape.int]` has the code. `F[int]` is a wrapper for interfaces and function values, which
calls that or has it inlined. Direct calls skip the wrapper.
"""

import re

from ...arch import isa
from ...binaries.binary import Binary
from ...binaries.symbols import Symbol

_ANY = "[...]"  # as Go prints type arguments in a traceback, and up to 1.20 in its table
_BRACKET = re.compile(r'"(?:\\.|[^"\\])*"|[][]')  # a field's tag may hold any character
_MAX_WRAPPER_BYTES = 1 << 16


def fragment(text: str) -> str:
    """A piece of `text` that the name of each instance contains too."""
    if "[" in text.replace(_ANY, ""):
        return text.partition("[")[0]
    return max(re.split(r"\[\.\.\.\]|\)|(?=\.[^/]*$)", text), key=len)


def is_instance_of(text: str, name: str) -> bool:
    return "[" in name and text.replace(_ANY, "") == without_type_arguments(name)


def without_type_arguments(name: str) -> str:
    kept, position, depth = [], 0, 0
    for bracket in _BRACKET.finditer(name):
        if bracket[0] == "[":
            if not depth:
                kept.append(name[position : bracket.start()])
            depth += 1
        elif bracket[0] == "]" and depth:
            depth -= 1
            position = bracket.end()
    return "".join(kept) + ("" if depth else name[position:])


def possible_stems(text: str) -> list[str]:
    """Where type arguments could follow: after a function's name, or after its receiver's."""
    text = text.replace(_ANY, "")
    return [text] if "[" in text else [text, re.sub(r"\)?\.[^./]*$", "", text)]


def without_wrappers(binary: Binary, instances: list[Symbol]) -> list[Symbol]:
    """Leaves out each wrapper that only leads to another of them, so that a call has one entry."""
    starts = {each.start for each in instances}
    return [each for each in instances if not starts & _wrapped(binary, each).keys()]


def wrapper_warnings(binary: Binary, text: str, symbols: list[Symbol]) -> tuple[str, ...]:
    for symbol in symbols:
        for name in _wrapped(binary, symbol).values():
            warning = f"{text} is a wrapper, which direct calls skip"
            return (f"{warning}; {without_type_arguments(name)} sees them all",)
    return ()


def _wrapped(binary: Binary, symbol: Symbol) -> dict[int, str]:
    """The code that a wrapper passes its calls to, by its start. Empty for any other function."""
    name, table = symbol.name, binary.function_table
    if not table or "[" not in name or "go.shape." in name or _ANY in name:
        return {}
    code = isa.decode(binary.elf, symbol.start, min(symbol.end, symbol.start + _MAX_WRAPPER_BYTES))
    callees = (table.covering(isa.target(each) or 0) for each in code)
    return {
        each.start: each.name
        for each in callees
        if each and each.start != symbol.start and _method(each.name) == _method(name)
    }


def _method(name: str) -> str:
    """The same for a pointer receiver and a value."""
    return re.sub(r"[(*)]", "", without_type_arguments(name))
