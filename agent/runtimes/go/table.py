"""Go's own table of functions, lines and frame sizes, which stripping leaves in place."""

import re
import struct
from array import array
from bisect import bisect_right
from collections.abc import Iterator
from functools import cached_property

from ....exporters.text import printable
from ...arch import abi, isa
from ...arch.interface import FrameRule
from ...binaries.elf import Elf, string_at
from ...binaries.names import Verbatim
from ...binaries.symbols import Symbol

# Go 1.18's magic number or 1.20's, for one-byte instructions and eight-byte pointers.
_MAGIC = re.compile(rb"[\xf0\xf1]\xff\xff\xff\0\0\x01\x08")
_SECTIONS = (".gopclntab", ".data.rel.ro.gopclntab", ".data.rel.ro")
# Offsets in runtime._func and runtime.moduledata.
_NAME, _ARGUMENTS, _PCSP, _PCFILE, _PCLINE, _UNIT = 4, 8, 16, 20, 24, 32
_MODULE_TEXT = 176
_MAX_STEPS = 1 << 18

_TOP_FRAME, _WRITES_SP = 1, 2
# Go makes a goroutine seem to have called these, from the instruction that it was about to run.
_INJECTED = ("runtime.asyncPreempt", "runtime.sigpanic0", "runtime.sigpanic")


class GoTable:
    def __init__(self, table: memoryview, text: int) -> None:
        count, _, _, *offsets = struct.unpack_from("<8Q", table, 8)
        self._units, self._files, self._values, self._functions = (
            table[offset:] for offset in offsets[1:]
        )
        self._names = table[offsets[0] : offsets[1]]
        count = max(0, min(count, len(self._functions) // 8 - 1))
        index = self._functions[: count * 8 + 4 if count else 0].cast("I")
        self._starts, self._records = index[::2], index[1::2]
        self._text = text
        self._flag_at = 37 if table[0] == 0xF0 else 41

    def covering(self, address: int) -> Symbol | None:
        index = self._index(address)
        return None if index is None else self._symbol(index)

    def search(self, text: str, fold_case: bool = False) -> Iterator[Symbol]:
        needle = text.encode(errors="surrogateescape")
        names = bytes(self._names)
        if fold_case:
            needle, names = needle.lower(), names.lower()
        starts, at = set(), names.find(needle)
        while at >= 0:
            starts.add(names.rfind(b"\0", 0, at) + 1)
            at = names.find(needle, names.find(b"\0", at) + 1 or len(names) + 1)
        for index, start in enumerate(self._name_offsets if starts else ()):
            if start in starts:
                yield self._symbol(index)

    def frame_size(self, address: int) -> int | None:
        """Bytes from the stack pointer up to the return address."""
        return self._value(_PCSP, address)

    def argument_bytes(self, address: int) -> int:
        """The room that a caller leaves for them, even for those that it passes in registers."""
        index = self._index(address)
        return 0 if index is None else self._field(index, _ARGUMENTS)

    def flags(self, address: int) -> int:
        index = self._index(address)
        return 0 if index is None else self._field(index, self._flag_at) & 0xFF

    def frame_rule(self, address: int) -> FrameRule:
        flags, size, symbol = self.flags(address), self.frame_size(address), self.covering(address)
        if flags & _TOP_FRAME:
            return isa.unwinding.OUTERMOST
        if size is None or flags & _WRITES_SP:
            return isa.unwinding.FRAME_POINTER
        return isa.unwinding.fixed_frame(size, symbol is not None and symbol.name in _INJECTED)

    def source(self, address: int) -> tuple[str, int]:
        index, file = self._index(address), self._value(_PCFILE, address)
        if index is None or file is None:
            return "", 0
        name = _word(self._units, 4 * (self._field(index, _UNIT) + file))
        return printable(string_at(self._files, name)), self._value(_PCLINE, address) or 0

    def _index(self, address: int) -> int | None:
        index = bisect_right(self._starts, address - self._text) - 1
        return index if 0 <= index < len(self._records) else None

    def _field(self, index: int, offset: int) -> int:
        return _word(self._functions, self._records[index] + offset)

    @cached_property
    def _name_offsets(self) -> "array[int]":
        words = self._functions[: len(self._functions) & ~3].cast("I")
        positions = ((record + _NAME) // 4 for record in self._records)
        return array("I", (words[at] if at < len(words) else 0 for at in positions))

    def _symbol(self, index: int) -> Symbol:
        start, end = self._text + self._starts[index], self._text + self._starts[index + 1]
        name = string_at(self._names, self._field(index, _NAME), 1024)
        return Symbol(Verbatim(name), start, end)

    def _value(self, field: int, address: int) -> int | None:
        """Replays a table of (change of value, length of code) pairs up to `address`."""
        index = self._index(address)
        if index is None or not (offset := self._field(index, field)):
            return None
        numbers = _varints(self._values[offset : offset + _MAX_STEPS])
        value, start = -1, self._text + self._starts[index]
        end = start
        for change, length in zip(numbers, numbers, strict=False):
            if not change and end != start:
                break
            value += ~(change >> 1) if change & 1 else change >> 1
            end += length
            if address < end:
                return value if 0 <= value < 1 << 31 else None
        return None


def is_go_program(elf: Elf) -> bool:
    return any(name in elf.sections for name in (".go.buildinfo", ".gopclntab"))


def go_table(elf: Elf) -> GoTable | None:
    for name in _SECTIONS if is_go_program(elf) else ():
        if (section := elf.sections.get(name)) and (magic := _MAGIC.search(section.data)):
            table = section.data[magic.start() :]
            if len(table) >= 72 and (text := _text(elf, table, section.address + magic.start())):
                return GoTable(table, text)
    return None


def _text(elf: Elf, table: memoryview, address: int) -> int:
    """Where Go's code starts. A C linker puts other code before it in .text."""
    text, names = struct.unpack_from("<QQ", table, 24)
    if text or address + names >= 1 << 64:
        return int(text)
    # Since Go 1.26 only runtime.moduledata says. It starts with two pointers into the table.
    pointers = struct.pack("<QQ", address, address + names)
    for segment in (each for each in elf.segments if each.writable and each.size):
        if (at := elf.image.find(pointers, segment.offset, segment.offset + segment.size)) >= 0:
            return int.from_bytes(elf.at(at + _MODULE_TEXT, 8), "little")
    return _relocated_text(elf, address, address + names)


def _relocated_text(elf: Elf, table: int, names: int) -> int:
    """lld leaves a PIE's pointers zero in the file, and only their relocations have the values."""
    relocations = elf.data(".rela.dyn")
    entries = struct.iter_unpack("<3Q", relocations[: len(relocations) // 24 * 24])
    module = previous = None
    for place, kind, value in entries:  # they are in the order of their places
        if kind != abi.RELATIVE_RELOCATION:
            continue
        if value == names and previous == (place - 8, table):
            module = place - 8
        elif module is not None and place == module + _MODULE_TEXT:
            return int(value)
        previous = place, value
    return 0


def _word(data: memoryview, offset: int) -> int:
    return int.from_bytes(data[offset : offset + 4], "little")


def _varints(data: memoryview) -> Iterator[int]:
    number = shift = 0
    for byte in data:
        number |= (byte & 0x7F) << shift
        shift += 7
        if byte < 0x80:
            yield number
            number = shift = 0
        elif shift > 28:
            return
