"""Where a file makes a given system call, and with which flags. A rule of thumb: it reads only the
few instructions before each call, so it misses an argument that was worked out further away."""

import re
import struct
from bisect import bisect_right
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from enum import IntEnum
from functools import cached_property
from itertools import islice

from iced_x86 import Mnemonic, OpKind, Register, RegisterExt

from . import _symbols, plt_x86_64, x86_64
from .binary import Binary
from .elf import Elf
from .symbols import Symbol
from .x86_64 import Flow, Instruction

_LOOK_BACK = 128
_MAX_SITES = 256  # of one kind
_MAX_WRAPPER = 256  # bytes from a wrapper's start to its `syscall`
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


@dataclass(frozen=True, slots=True)
class SystemCall:
    number: Number
    address: int
    arguments: tuple[int, ...]  # the first four: the bits that each is seen to be given


def system_calls(binary: Binary) -> list[SystemCall]:
    """Through libc's wrappers, imported or linked in, through `syscall()`, or inline."""
    elf, imports, found = binary.elf, _imports(binary), []
    wrappers: dict[Number, set[int]] = {number: set() for number in Number}
    generic = {each.start for each in _defined(binary, "syscall")}
    functions = _Functions(binary)
    for address, is_generic in _inline(elf):
        if is_generic:
            generic.update(functions.start_before(address))
        number, *arguments = _arguments(elf, address, _OF_KERNEL)
        if number in wrappers:
            found.append(SystemCall(Number(number), address, tuple(arguments)))
            wrappers[Number(number)].update(functions.start_before(address))
    for number, starts in wrappers.items():
        name = number.name.lower()
        starts |= {each.start for each in _defined(binary, name)}
        for address in _callers(elf, imports[name], starts):
            found.append(SystemCall(number, address, _arguments(elf, address, _OF_FUNCTION[:4])))
    for address in _callers(elf, imports["syscall"], generic):
        number, *arguments = _arguments(elf, address, _OF_FUNCTION)
        if number in wrappers:
            found.append(SystemCall(Number(number), address, tuple(arguments)))
    return found


class _Functions:
    def __init__(self, binary: Binary) -> None:
        self._binary = binary

    def start_before(self, address: int) -> list[int]:
        """Of the function around `address`, if it is short enough to be a wrapper."""
        if extent := self._binary.extent(address):
            starts = [extent.start]
        else:
            starts = self._call_targets[: bisect_right(self._call_targets, address)][-1:]
        return [start for start in starts if address - start < _MAX_WRAPPER]

    @cached_property
    def _call_targets(self) -> list[int]:
        """A stripped musl has neither symbols nor unwind tables."""
        return sorted(
            {
                address + match.end() + 4 + int.from_bytes(match[1], "little", signed=True)
                for address, code in _code(self._binary.elf)
                for match in _CALL.finditer(code)
            }
        )


def _defined(binary: Binary, name: str) -> Iterator[Symbol]:
    symbols = (each for table in binary.own_tables for each in table.search(name))
    return (each for each in symbols if each.name == name and each.is_defined)


def _code(elf: Elf) -> Iterator[tuple[int, memoryview]]:
    return ((s.address, elf.at(s.offset, s.size)) for s in elf.segments if s.executable)


def _inline(elf: Elf) -> Iterator[tuple[int, bool]]:
    """The `syscall` instructions of interest, and whether each is that of `syscall()`."""
    loads = tuple(struct.pack("<I", number) for number in Number)
    for address, code in _code(elf):
        for match in islice(re.finditer(rb"\x0f\x05", code), 1 << 16):
            before = bytes(code[max(0, match.start() - _LOOK_BACK) : match.start()])
            is_generic = all(move in before for move in _SHIFTS_ARGUMENTS)
            if is_generic or any(load in before for load in loads):
                yield address + match.start(), is_generic


def _callers(elf: Elf, through_slots: list[int], starts: set[int]) -> Iterator[int]:
    """Of an import, given the branches through its slots, and of the functions at `starts`."""
    targets = set(starts)
    for address in through_slots:
        if stub := plt_x86_64.stub_at(elf, address):
            targets.add(stub[0])
        else:
            yield address
    for target in islice(targets, 8):
        yield from x86_64.branches_to(elf, target, _MAX_SITES)


def _imports(binary: Binary) -> dict[str, list[int]]:
    """The branches through the slots of each wrapper."""
    slots = {
        name: {*_import_slots(binary, name), *_import_slots(binary, f"{name}64")}
        for name in ("syscall", *(number.name.lower() for number in Number))
    }
    branches = _through(binary.elf, set().union(*slots.values()))
    return {name: [at for slot in own for at in branches[slot]] for name, own in slots.items()}


def _import_slots(binary: Binary, name: str) -> Iterator[int]:
    elf, table = binary.elf, binary.dynamic_table
    for index in _symbols.search(elf.data(".dynsym"), elf.data(".dynstr"), name.encode(), False):
        if table[index].name == name and not table[index].is_defined:
            # No relocation has a resolver at address 0, so these are the symbol's own.
            yield from plt_x86_64.ifunc_slots(elf, 0, [index])


def _through(elf: Elf, slots: set[int]) -> dict[int, list[int]]:
    """The calls and jumps through each of these slots."""
    found: dict[int, list[int]] = {slot: [] for slot in slots}
    for address, code in _code(elf) if slots else ():
        for match in _THROUGH_SLOT.finditer(code):
            slot = address + match.end() + 4 + int.from_bytes(match[1], "little", signed=True)
            if slot in found and len(found[slot]) < _MAX_SITES:
                found[slot].append(address + match.start())
    return found


def _arguments(elf: Elf, call: int, registers: tuple[int, ...]) -> tuple[int, ...]:
    bits: dict[int, int] = {}
    for each in _leading_to(elf, call):
        if x86_64.flow(each) is Flow.CALL:
            bits = {register: bits.get(register, 0) for register in _KEPT_BY_CALLS}
        elif written := x86_64.written(each):
            bits |= dict.fromkeys(written, 0) | _assigned(each, bits)
    return tuple(bits.get(register, 0) for register in registers)


def _leading_to(elf: Elf, address: int) -> list[Instruction]:
    """Decoding from the middle of an instruction soon falls into step."""
    for start in range(address - _LOOK_BACK, address):
        code = list(x86_64.decode(elf, start, address))
        if code and code[-1].next_ip == address and x86_64.flow(code[-1]) is not Flow.INVALID:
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
