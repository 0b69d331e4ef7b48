"""Telling a direct call by its bytes, where no disassembler is loaded."""

LONGEST_INSTRUCTION = 15
# Segments and branch hints, operand and address size, bnd and rep, and REX.
_PREFIXES = bytes((0x26, 0x2E, 0x36, 0x3E, 0x64, 0x65, 0x66, 0x67, 0xF2, 0xF3, *range(0x40, 0x50)))


def is_direct_call(code: bytes) -> bool:
    return code.lstrip(_PREFIXES).startswith(b"\xe8")
