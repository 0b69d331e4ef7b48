"""The arguments of a USDT probe, in the assembler's syntax."""

import re
from collections.abc import Callable

from ...model.plan import Operand
from .registers import INSTRUCTION_POINTER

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


def usdt_operand(
    argument: str, site: int, addresses_of: Callable[[str], set[int]]
) -> Operand | None:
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
        starts = addresses_of(memory[2])
        if len(starts) == 1:
            address = starts.pop() + int(memory[1] or "0", 0) + int(memory[3] or "0", 0)
            value = _wrapped(address - site)
            return Operand(size, INSTRUCTION_POINTER, value, indirect=True)
    return None


def _wrapped(value: int) -> int:
    return (value + (1 << 63)) % (1 << 64) - (1 << 63)
