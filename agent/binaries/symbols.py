"""ELF symbol tables, left in the file: a symbol becomes an object only when it is asked for."""

import struct
from bisect import bisect_right
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

from . import _symbols
from .elf import Elf, string_at

_ENTRY = struct.Struct("<IBxHQQ")
_STT_FUNC, _STT_GNU_IFUNC = 2, 10
_STB_WEAK = 2
_LOOK_BACK = 32  # aliases, and labels inside a function, lie between an address and its symbol


@dataclass(frozen=True, slots=True)
class Symbol:
    name: str  # mangled, without a version
    start: int  # link-time
    end: int  # equal to `start` when the size is not known
    is_function: bool = True
    is_ifunc: bool = False
    is_local: bool = False
    is_defined: bool = True
    is_weak: bool = False


class SymbolTable:
    def __init__(self, symbols: memoryview, strings: memoryview) -> None:
        self._symbols = symbols[: len(symbols) - len(symbols) % _ENTRY.size]
        self._strings = strings

    def __len__(self) -> int:
        return len(self._symbols) // _ENTRY.size

    def __getitem__(self, index: int) -> Symbol:
        name, info, section, start, size = _ENTRY.unpack_from(self._symbols, index * _ENTRY.size)
        return Symbol(
            string_at(self._strings, name).partition("@")[0],
            start,
            start + size,
            is_function=info & 15 in (_STT_FUNC, _STT_GNU_IFUNC),
            is_ifunc=info & 15 == _STT_GNU_IFUNC,
            is_local=info >> 4 == 0,
            is_defined=section != 0,
            is_weak=info >> 4 == _STB_WEAK,
        )

    def search(self, text: str, fold_case: bool = False) -> Iterator[Symbol]:
        """The symbols of every kind whose mangled names contain `text`."""
        if "\0" not in text:
            needle = text.encode(errors="surrogateescape")
            for index in _symbols.search(self._symbols, self._strings, needle, fold_case):
                yield self[index]

    def indexes_of(self, name: str) -> list[int]:
        found = _symbols.search(self._symbols, self._strings, name.encode(), False)
        return [index for index in found if self[index].name == name]

    def covering(self, address: int) -> list[Symbol]:
        """The innermost function around `address`, under each of its names."""
        found: list[Symbol] = []
        after = self._position_after(address)
        for index in reversed(self._by_address[max(0, after - _LOOK_BACK) : after]):
            start, size = self._words[index * 3 + 1], self._words[index * 3 + 2]
            if found and start != found[0].start:
                break
            if address < start + size:
                found.append(self[index])
        return found

    def indexes_at(self, start: int) -> list[int]:
        return list(self._by_address[self._position_after(start - 1) : self._position_after(start)])

    def neighbours(self, address: int) -> tuple[Symbol | None, int | None]:
        """The last function that starts at or before `address`, and where the next one starts."""
        order, after = self._by_address, self._position_after(address)
        before = self[order[after - 1]] if after else None
        return before, self._words[order[after] * 3 + 1] if after < len(order) else None

    def _position_after(self, address: int) -> int:
        words = self._words
        return bisect_right(self._by_address, address, key=lambda index: words[index * 3 + 1])

    @cached_property
    def _words(self) -> memoryview:
        return self._symbols.cast("Q")

    @cached_property
    def _by_address(self) -> memoryview:
        return memoryview(_symbols.sort_functions(self._symbols)).cast("I")


def symbol_tables(elf: Elf) -> list[SymbolTable]:
    pairs = ((".dynsym", ".dynstr"), (".symtab", ".strtab"))
    tables = (SymbolTable(elf.data(symbols), elf.data(strings)) for symbols, strings in pairs)
    return [table for table in tables if len(table)]


def best_alias(symbols: list[Symbol]) -> Symbol:
    """The name that a programmer would have written: `write`, not `__GI___libc_write`."""

    def rank(symbol: Symbol) -> tuple[int, bool, int, str]:
        name = symbol.name
        return len(name) - len(name.lstrip("_")), symbol.is_local, len(name), name

    return min(symbols, key=rank)
