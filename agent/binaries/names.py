"""From a linker's name for a function to the ones that people read and type."""

import re
from functools import lru_cache

from ...exporters.text import printable
from . import _symbols

READABLE_LENGTH = 48

_NUMBERED = r"(?:cold|isra|constprop|part|lto_priv|llvm|localalias|specialized|__uniq|__part)\.\d+"
_CLONE_SUFFIXES = re.compile(rf"(?:\.(?:{_NUMBERED}|cold|localalias))+$")
_NOISE = re.compile(r"\[abi:\w+\]|\(anonymous namespace\)::|(?<=std::)__(?:cxx11|1)::")
_RUST_METHOD = re.compile(r"<([\w:]+(?:<.*?>)?)>(?=::)")
# Not the brackets of `operator<<` or `->`, nor the one that opens Rust's `<T as Trait>::f`.
_BRACKET = re.compile(r"operator ?(?:<=>|<<=?|>>=?|<=?|>=?|->\*?)|->|[<>]")


class Verbatim(str):
    """A name that is known to have no suffix. Only in C is `main.cold` a part of `main`."""

    __slots__ = ()


def origin(name: str) -> str:
    """The name of the function that a compiler made this clone or part from."""
    # The dots of a package's path, or after a receiver, are not suffixes.
    if isinstance(name, Verbatim) or "." not in name or "/" in name or "(" in name:
        return str(name)
    return _CLONE_SUFFIXES.sub("", name) or name


def is_mangled(name: str) -> bool:
    return name.startswith(("_Z", "_R"))


def is_cold(name: str) -> bool:
    return ".cold" in name[len(origin(name)) :]


def is_part(name: str) -> bool:
    """GCC splits off what follows a function's early exits, so as to inline only those."""
    return ".part" in name[len(origin(name)) :]


def signature(name: str) -> str:
    """Demangled, with parameters."""
    return _demangled(name, parameters=True)


def qualified(name: str) -> str:
    """Demangled, without parameters."""
    return _demangled(name, parameters=False)


def readable(name: str) -> str:
    """As a span is named. Template arguments go when they would bury the name."""
    text = qualified(name)
    return printable(text if len(text) <= READABLE_LENGTH else without_templates(text, "<…>"))


def without_templates(text: str, mark: str = "") -> str:
    kept, position, depth = [], 0, 0
    for bracket in _BRACKET.finditer(text):
        at = bracket.start()
        if bracket[0] == "<" and (depth or (at and text[at - 1] not in "<&(")):
            if not depth:
                kept.append(text[position:at].removesuffix("::") + mark)
            depth += 1
        elif bracket[0] == ">" and depth:
            depth -= 1
            position = bracket.end()
    return text if depth else ("".join(kept) + text[position:]).rstrip()


def is_spelling_of(text: str, name: str) -> bool:
    """Whether `text` is `name` mangled, demangled with or without parameters, or as a span."""
    if text in (name, origin(name)):
        return True
    if not is_mangled(name) or _mangled_ending(text) not in name:
        return False
    plain = qualified(name)
    spellings = (signature(name), plain, without_templates(plain), readable(name))
    wanted = _tidied(text).replace("(void)", "()")
    if any(wanted.replace(" ", "") == each.replace(" ", "") for each in spellings):
        return True
    # Other tools print the return type of a template function.
    return plain.endswith(">") and wanted.endswith(f" {spellings[0]}")


def fragment(text: str) -> str:
    """A piece of `text` that its mangled name contains too, by which to narrow a search."""
    if not re.search(r"::|[(<]|^operator\b", text):
        return text
    plain = without_templates(_tidied(text)).partition("(")[0]
    plain = re.split(r"\boperator\b|\{|<impl|<| as ", plain.lstrip("<&"))[0]
    # Mangling abbreviates these.
    short = r"std|allocator|(basic_)?(string|[io]+stream)|[iuf]\d+|[iu]size|str|bool|char|mut|dyn"
    words = re.findall(r"\b[A-Za-z_]\w*", plain)
    return next(
        (word for word in words[::-1] if word.isascii() and not re.fullmatch(short, word)), ""
    )


@lru_cache(1)
def _mangled_ending(text: str) -> str:
    """How mangling must spell the last word, if that is certain. It saves most demangling."""
    word = text.rpartition("::")[2]
    is_plain = re.fullmatch(r"[A-Za-z]\w*", word, re.ASCII) and fragment(text) == word
    return f"{len(word)}{word}" if is_plain else ""


def _demangled(name: str, parameters: bool) -> str:
    name = origin(name)
    if is_mangled(name) and (
        text := _symbols.demangle(name.encode(errors="surrogateescape"), parameters)
    ):
        return _tidied(text.decode(errors="surrogateescape"))
    return name


def _tidied(text: str) -> str:
    text = _NOISE.sub("", text)
    # Rust's two manglings spell a method `T::f` and `<T>::f`.
    method = _RUST_METHOD.match(text) if " as " not in text else None
    return method[1] + text[method.end() :] if method else text
