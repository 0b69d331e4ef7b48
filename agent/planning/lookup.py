"""From the name in a trigger to symbols, or to the reason why there are none."""

import difflib
import re
import shlex
from itertools import islice

from ..binaries import names
from ..binaries.binary import Binary
from ..binaries.symbols import Symbol
from ..errors import InputError
from ..runtimes import registry

MAX_LISTED = 8
_MAX_COMPARED = 500


def find_functions(binary: Binary, text: str) -> list[Symbol]:
    """Every copy of one function: its clones, its versions, and statics of the same name."""
    language = registry.language_of(binary)
    candidates = [
        each
        for each in binary.functions(language.fragment(text))
        if not names.is_cold(each.name) and language.is_spelling_of(text, each.name)
    ]
    # A C function called `f` is what `f` means, even beside a C++ one.
    found = [each for each in candidates if text == names.origin(each.name)] or candidates
    if not found:
        raise _absence(binary, text)
    overloads = sorted({names.signature(each.name) for each in found if each.name[:2] == "_Z"})
    if len(overloads) > 1:
        lines = ["Name one of them:", *map(shlex.quote, overloads[:MAX_LISTED])]
        if len(overloads) > MAX_LISTED:
            lines.append(f"and more: {_listing(binary)} {shlex.quote(text)}")
        cause = f'"{text}" names {len(overloads)} functions in {binary.path}'
        raise InputError(cause, "\n    ".join(lines), reason="ambiguous")
    found = language.without_wrappers(found)
    return sorted({each.start: each for each in found}.values(), key=lambda each: each.start)


def inlined_into(binary: Binary, text: str, near: int | None = None) -> list[int]:
    """Addresses of the function's inlined copies, as far as DWARF tells."""
    info = binary.debug_info
    return registry.language_of(binary).inlined(info, text, near) if info else []


def callers_text(binary: Binary, addresses: list[int]) -> str:
    callers = list(dict.fromkeys(map(binary.label, addresses[:100])))
    return ", ".join(callers[:3]) + (" and others" if len(callers) > 3 else "")


def _absence(binary: Binary, text: str) -> InputError:
    if copies := inlined_into(binary, text):
        cause = f'"{text}" has no code of its own in {binary.path}: the compiler inlined it'
        hint = f"Trigger on {callers_text(binary, copies)}, or rebuild it as noinline."
        return InputError(cause, hint, reason="inlined")
    hint = f"List them all: {_listing(binary)}"
    if similar := _similar(binary, text):
        hint = f"did you mean {' or '.join(similar)}?  {hint}"
    elif not binary.has_local_symbols:
        hint = f"The file is stripped; its debug symbols would name more.  {hint}"
    return InputError(f'no function "{text}" in {binary.path}', hint, reason="no_symbol")


def _listing(binary: Binary) -> str:
    return f"tailsnap symbols {shlex.quote(binary.path)}"


def _similar(binary: Binary, text: str) -> list[str]:
    """Two typing mistakes leave one third of a name intact, so only those names are compared."""
    wanted = _last_word(text)[:100]
    third = max(2, len(wanted) // 3)
    middle = (len(wanted) - third) // 2
    pieces = {wanted, wanted[:third], wanted[middle : middle + third], wanted[-third:]}
    if len(wanted) < 6:
        pieces |= {wanted[:1], wanted[-1:]}
    # Its neighbours in a class or a package, which the common pieces above may crowd out.
    if scope := re.search(r"(\w+)::\w+$", text):
        pieces |= {f"{scope[1]}{len(wanted) + change}" for change in (-1, 0, 1)}
    elif "." in text:
        pieces.add(text.rpartition(".")[0])
    scores = {}
    matcher = difflib.SequenceMatcher(b=wanted)
    for piece in pieces:
        for symbol in islice(binary.functions(piece, fold_case=True), _MAX_COMPARED):
            name = names.qualified(symbol.name)
            matcher.set_seq1(_last_word(name))
            if matcher.quick_ratio() >= 0.75 and (ratio := matcher.ratio()) >= 0.75:
                whole = difflib.SequenceMatcher(a=name[:200], b=text[:200]).ratio()
                # With the name right, it is the parameters that were wrong.
                is_misdeclared = text.startswith(f"{name}(")
                scores[names.signature(symbol.name) if is_misdeclared else name] = ratio, whole
    ranked = sorted(sorted(scores), key=scores.__getitem__, reverse=True)
    return [name for name in ranked[:3] if scores[name][0] >= scores[ranked[0]][0] - 0.05]


def _last_word(name: str) -> str:
    plain = re.sub(r"(?<=\w)\(.*", "", names.without_templates(name))
    return re.split(r"::|\.", plain)[-1].lower()
