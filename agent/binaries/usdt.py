"""Statically defined probes, as <sys/sdt.h> records them."""

import re
import struct
from collections.abc import Iterator
from dataclasses import dataclass

from ..model.plan import Operand
from .binary import Binary
from .elf import Elf

_NT_STAPSDT = 3
_INSTRUCTION_POINTER = 16
_LEGACY = ("ax", "dx", "cx", "bx", "si", "di", "bp", "sp")  # in the order of their DWARF numbers
_REGISTERS = {
    **{
        name: number
        for number, base in enumerate(_LEGACY)
        for name in (f"r{base}", f"e{base}", base, f"{base.removesuffix('x')}l")
    },
    **{f"r{number}{width}": number for number in range(8, 16) for width in ("", "d", "w", "b")},
}
_NUMBER = r"[-+]?(?:0x[0-9a-fA-F]{1,16}|[1-9]\d{0,19}|0)"


@dataclass(frozen=True, slots=True)
class UsdtProbe:
    provider: str
    name: str
    address: int  # link-time, as is the semaphore's
    semaphore: int
    arguments: tuple[str, ...]  # in the assembler's syntax, such as `-4@%edi`


def usdt_probes(elf: Elf) -> Iterator[UsdtProbe]:
    base = elf.sections.get(".stapsdt.base")
    for note in elf.notes(".note.stapsdt", b"stapsdt", _NT_STAPSDT):
        texts = note[24:4096].decode(errors="surrogateescape").split("\0")
        if len(texts) < 3:
            continue
        address, recorded_base, semaphore = struct.unpack_from("<3Q", note)
        moved = base.address - recorded_base if base and recorded_base else 0  # by prelinking
        semaphore = semaphore and semaphore + moved
        yield UsdtProbe(texts[0], texts[1], address + moved, semaphore, tuple(texts[2].split()))


def operand(binary: Binary, probe: UsdtProbe, argument: str) -> Operand | None:
    if not (typed := re.fullmatch(r"(?:(-?[1248])@)?([^@]+)", argument)):
        return None  # floating point, for one
    size, text = int(typed[1] or 8), typed[2]
    if re.fullmatch(rf"\${_NUMBER}", text):
        return Operand(size, None, _wrapped(int(text[1:], 0)))
    if text[0] == "%" and text[1:] in _REGISTERS:
        return Operand(size, _REGISTERS[text[1:]])
    if (memory := re.fullmatch(rf"({_NUMBER})?\(%(\w+)\)", text)) and memory[2] in _REGISTERS:
        value = _wrapped(int(memory[1] or "0", 0))
        return Operand(size, _REGISTERS[memory[2]], value, indirect=True)
    variable = rf"(?:({_NUMBER})\+)?([A-Za-z_][\w.]*)({_NUMBER})?\(%rip\)"
    if memory := re.fullmatch(variable, text):
        symbols = (each for table in binary.tables for each in table.search(memory[2]))
        starts = {each.start for each in symbols if each.name == memory[2] and each.is_defined}
        if len(starts) == 1:
            address = starts.pop() + int(memory[1] or "0", 0) + int(memory[3] or "0", 0)
            value = _wrapped(address - probe.address)
            return Operand(size, _INSTRUCTION_POINTER, value, indirect=True)
    return None


def _wrapped(value: int) -> int:
    return (value + (1 << 63)) % (1 << 64) - (1 << 63)
