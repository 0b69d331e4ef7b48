"""The instructions that make system calls, and the constants that they are seen to be given."""

import re
import struct
from collections.abc import Iterator, Mapping
from enum import IntEnum
from itertools import islice

from iced_x86 import Mnemonic, OpKind, Register, RegisterExt

from ..interface import Flow, ObjectFile
from . import instructions
from .instructions import Instruction

_LOOK_BACK = 128
_OF_FUNCTION = (Register.RDI, Register.RSI, Register.RDX, Register.RCX, Register.R8)
_OF_KERNEL = (Register.RAX, Register.RDI, Register.RSI, Register.RDX, Register.R10)
_KEPT_BY_CALLS = (Register.RBX, Register.RBP, *range(Register.R12, Register.R15 + 1))
_IMMEDIATES = (
    *(OpKind.IMMEDIATE8, OpKind.IMMEDIATE8TO32, OpKind.IMMEDIATE8TO64),
    *(OpKind.IMMEDIATE32, OpKind.IMMEDIATE32TO64),
)
_SHIFTS_ARGUMENTS = (b"\x48\x89\xf8", b"\x4d\x89\xc2")  # mov %rdi, %rax; mov %r8, %r10
_CALL = re.compile(rb"\xe8(?=(...[\0\xff]))", re.DOTALL)
_THROUGH_SLOT = re.compile(rb"\xff[\x15\x25](?=(....))", re.DOTALL)


class Number(IntEnum):
    MMAP = 9
    MPROTECT = 10
    MREMAP = 25
    PERF_EVENT_OPEN = 298


def call_targets(elf: ObjectFile) -> list[int]:
    """Of whatever looks like a direct call."""
    return sorted(
        {
            address + match.end() + 4 + int.from_bytes(match[1], "little", signed=True)
            for address, code in elf.code()
            for match in _CALL.finditer(code)
        }
    )


def inline(elf: ObjectFile) -> Iterator[tuple[int, bool]]:
    """The `syscall` instructions of interest, and whether each is that of `syscall()`."""
    loads = tuple(struct.pack("<I", number) for number in Number)
    for address, code in elf.code():
        for match in islice(re.finditer(rb"\x0f\x05", code), 1 << 16):
            before = bytes(code[max(0, match.start() - _LOOK_BACK) : match.start()])
            is_generic = all(move in before for move in _SHIFTS_ARGUMENTS)
            if is_generic or any(load in before for load in loads):
                yield address + match.start(), is_generic


def branches_through(elf: ObjectFile, slots: set[int], limit: int) -> dict[int, list[int]]:
    """The calls and jumps through each of these slots."""
    found: dict[int, list[int]] = {slot: [] for slot in slots}
    for address, code in elf.code() if slots else ():
        for match in _THROUGH_SLOT.finditer(code):
            slot = address + match.end() + 4 + int.from_bytes(match[1], "little", signed=True)
            if slot in found and len(found[slot]) < limit:
                found[slot].append(address + match.start())
    return found


def kernel_arguments(elf: ObjectFile, address: int) -> tuple[int, ...]:
    """The number and first four arguments of the system call at `address`."""
    return _arguments(elf, address, _OF_KERNEL)


def function_arguments(elf: ObjectFile, address: int) -> tuple[int, ...]:
    """The first five arguments of the call at `address`."""
    return _arguments(elf, address, _OF_FUNCTION)


def _arguments(elf: ObjectFile, call: int, registers: tuple[int, ...]) -> tuple[int, ...]:
    bits: dict[int, int] = {}
    for each in _leading_to(elf, call):
        if instructions.flow(each) is Flow.CALL:
            bits = {register: bits.get(register, 0) for register in _KEPT_BY_CALLS}
        elif written := instructions.written(each):
            bits |= dict.fromkeys(written, 0) | _assigned(each, bits)
    return tuple(bits.get(register, 0) for register in registers)


def _leading_to(elf: ObjectFile, address: int) -> list[Instruction]:
    """Decoding from the middle of an instruction soon falls into step."""
    for start in range(address - _LOOK_BACK, address):
        code = list(instructions.decode(elf, start, address))
        if code and code[-1].next_ip == address and instructions.flow(code[-1]) is not Flow.INVALID:
            return code
    return []


def _assigned(instruction: Instruction, bits: Mapping[int, int]) -> dict[int, int]:
    if instruction.op_count != 2 or instruction.op0_kind != OpKind.REGISTER:
        return {}
    target = RegisterExt.full_register(instruction.op0_register)
    if instruction.op1_kind in _IMMEDIATES:
        value = instruction.immediate(1)
    elif instruction.op1_kind == OpKind.REGISTER:
        value = bits.get(RegisterExt.full_register(instruction.op1_register), 0)
    else:
        return {}
    if instruction.mnemonic == Mnemonic.MOV:
        return {target: value}
    is_conditional_move = bool(instruction.condition_code)
    if is_conditional_move or instruction.mnemonic in (Mnemonic.OR, Mnemonic.ADD):
        return {target: bits.get(target, 0) | value}
    return {}
