"""What x86-64 instructions do, and what the kernel does when one is probed."""

import re
import struct
from collections.abc import Iterator, Sequence
from itertools import pairwise

from iced_x86 import (
    Code,
    Decoder,
    EncodingKind,
    FlowControl,
    InstructionInfoFactory,
    Mnemonic,
    OpAccess,
    OpKind,
    Register,
    RegisterExt,
)
from iced_x86 import Instruction as Instruction

from ..interface import Flow, ObjectFile
from ._branches import find_branches

MAX_LENGTH = 15
NOP = b"\x90"
# In the order of their DWARF numbers.
REGISTERS = (
    *(Register.RAX, Register.RDX, Register.RCX, Register.RBX),
    *(Register.RSI, Register.RDI, Register.RBP, Register.RSP),
    *(getattr(Register, f"R{number}") for number in range(8, 16)),
)

INFO = InstructionInfoFactory()
WRITES = (OpAccess.WRITE, OpAccess.COND_WRITE, OpAccess.READ_WRITE, OpAccess.READ_COND_WRITE)
_PREFIXES = re.compile(rb"[\x26\x2e\x36\x3e\x64-\x67\xf0\xf2\xf3]*[\x40-\x4f]?")
# These follow arch/x86/kernel/uprobes.c.
_REFUSED_PREFIXES = frozenset(b"\x26\x2e\x36\x3e\xf0")
_REFUSED_OPCODES = frozenset(
    b"\x6c\x6d\x6e\x6f\xcc\xcd\xcf\xe4\xe5\xe6\xe7\xec\xed\xee\xef\xf1\xf4\xfa\xfb"
)
_UNSAFE = (
    *(Mnemonic.SYSCALL, Mnemonic.SYSENTER, Mnemonic.XBEGIN),
    *(Mnemonic.PUSHF, Mnemonic.PUSHFQ, Mnemonic.POPF, Mnemonic.POPFQ),
)
# These wait, trap to a hypervisor, or raise a signal for some operands.
_SLOW = (
    *(Mnemonic.CPUID, Mnemonic.INT, Mnemonic.RDRAND, Mnemonic.RDSEED, Mnemonic.PAUSE),
    *(Mnemonic.TPAUSE, Mnemonic.UMWAIT, Mnemonic.MWAITX, Mnemonic.DIV, Mnemonic.IDIV),
)
_DIRECT_CALL_LENGTH = 5
_MAX_TABLE = 1 << 16


_FLOWS = {
    FlowControl.CALL: Flow.CALL,
    FlowControl.INDIRECT_CALL: Flow.CALL,
    FlowControl.RETURN: Flow.RETURN,
    FlowControl.UNCONDITIONAL_BRANCH: Flow.JUMP,
    FlowControl.CONDITIONAL_BRANCH: Flow.BRANCH,
    FlowControl.INDIRECT_BRANCH: Flow.INDIRECT_JUMP,
    FlowControl.EXCEPTION: Flow.TRAP,
}
_FLOW_BY_MNEMONIC = {
    Mnemonic.INVALID: Flow.INVALID,
    Mnemonic.INT3: Flow.BREAKPOINT,
    Mnemonic.HLT: Flow.TRAP,
    Mnemonic.SYSCALL: Flow.NEXT,
    Mnemonic.XBEGIN: Flow.BRANCH,
}


def decode(elf: ObjectFile, start: int, end: int) -> Iterator[Instruction]:
    """One instruction after another. One that runs past `end` is invalid."""
    while chunk := bytes(elf.read(start, min(end - start, 512))) if start < end else b"":
        decoder = Decoder(64, chunk, ip=start)
        usable = len(chunk) - MAX_LENGTH if len(chunk) == 512 else len(chunk)
        while decoder.position < usable:
            yield decoder.decode()
        start += decoder.position


def decode_bytes(code: bytes, start: int) -> Iterator[Instruction]:
    """As `decode`, for code that is in no file."""
    return iter(Decoder(64, code, ip=start))


def flow(instruction: Instruction) -> Flow:
    special = _FLOW_BY_MNEMONIC.get(instruction.mnemonic)
    return special or _FLOWS.get(instruction.flow_control, Flow.NEXT)


def target(instruction: Instruction) -> int | None:
    """Where a direct jump or call leads."""
    return instruction.near_branch_target or None


def callee_before(elf: ObjectFile, end: int) -> int | None:
    """Where the call that ends there leads, if it is a direct one."""
    for call in decode(elf, end - _DIRECT_CALL_LENGTH, end):
        if call.len == _DIRECT_CALL_LENGTH and flow(call) is Flow.CALL:
            return target(call)
    return None


def end_of_flow(elf: ObjectFile, start: int, limit: int) -> int:
    """The end of the code that runs on from `start`, or that it jumps forward to."""
    end = furthest = start
    for each in decode(elf, start, limit):
        end, kind = each.next_ip, flow(each)
        if kind in (Flow.JUMP, Flow.BRANCH) and each.near_branch_target < limit:
            furthest = max(furthest, each.near_branch_target)
        if kind not in (Flow.NEXT, Flow.CALL, Flow.BRANCH) and end > furthest:
            break
    return end


def referenced(instruction: Instruction) -> int | None:
    """The address that an instruction reads or takes, if that is relative to its own."""
    return instruction.ip_rel_memory_address if instruction.is_ip_rel_memory_operand else None


def constant(instruction: Instruction) -> int | None:
    """What an instruction loads into a register, which in fixed-address code may be an address."""
    is_load = instruction.code in (Code.MOV_R32_IMM32, Code.MOV_RM64_IMM32)
    return instruction.immediate(1) if is_load else None


def is_padding(instruction: Instruction) -> bool:
    return instruction.mnemonic in (Mnemonic.NOP, Mnemonic.INT3)


def is_long_nop(instruction: Instruction) -> bool:
    return instruction.mnemonic in (Mnemonic.NOP, Mnemonic.RESERVEDNOP) and instruction.len > 1


def is_marker(instruction: Instruction) -> bool:
    """It only allows indirect calls to land here."""
    return instruction.mnemonic == Mnemonic.ENDBR64


def can_probe(elf: ObjectFile, instruction: Instruction) -> bool:
    # The kernel reads a VEX or EVEX opcode as a legacy one, so it "emulates" vzeroupper as a
    # jump, and `xchg %r8, %rax` as a nop. A stepped syscall or pushf would leak the trap flag.
    if instruction.encoding != EncodingKind.LEGACY or instruction.mnemonic in _UNSAFE:
        return False
    if flow(instruction) in (Flow.INVALID, Flow.TRAP) or instruction.op0_register == Register.SS:
        return False
    # From Linux 6.18 a probed long nop may become a call, which overwrites the red zone, and
    # then a system call, which a seccomp filter can see.
    if is_long_nop(instruction):
        return False
    # A step ends after each round, so the probe would be hit once for every byte.
    if instruction.is_string_instruction and (
        instruction.has_rep_prefix or instruction.has_repne_prefix
    ):
        return False
    if instruction.is_call_far_indirect:  # the kernel would mend its return address as a near one
        return False
    data = bytes(elf.read(instruction.ip, instruction.len))
    prefixes = next(_PREFIXES.finditer(data))[0]  # it matches at the start of anything
    opcode = data.ljust(MAX_LENGTH + 1, b"\xcc")[len(prefixes)]
    if _REFUSED_PREFIXES.intersection(prefixes) or opcode in _REFUSED_OPCODES:
        return False
    if opcode == 0x90:
        return b"\x66" not in prefixes and instruction.mnemonic != Mnemonic.XCHG
    if instruction.is_loop or instruction.is_loopcc or instruction.is_jcx_short:
        return not prefixes
    return not (target(instruction) and b"\x66" in prefixes)


def is_emulated(instruction: Instruction) -> bool:
    """Whether every supported kernel emulates this in place of single-stepping a copy."""
    if instruction.code == Code.PUSH_R64:
        return instruction.len == (2 if instruction.op0_register >= Register.R8 else 1)
    return (
        instruction.is_jmp_short_or_near
        or instruction.is_jcc_short_or_near
        or instruction.is_call_near
        or (instruction.code == Code.NOPD and instruction.len == 1)
    )


def written(instruction: Instruction) -> set[int]:
    used = INFO.info(instruction).used_registers()
    return {RegisterExt.full_register(each.register) for each in used if each.access in WRITES}


def stack_growth(instruction: Instruction) -> int | None:
    """By how many bytes this lowers the stack pointer; None if that is not a constant."""
    if Register.RSP not in written(instruction) or flow(instruction) is Flow.CALL:
        return 0
    if instruction.op0_register != Register.RSP:
        return -instruction.stack_pointer_increment or None
    if instruction.code in (Code.SUB_RM64_IMM8, Code.SUB_RM64_IMM32):
        return signed(instruction.immediate(1))
    if instruction.code in (Code.ADD_RM64_IMM8, Code.ADD_RM64_IMM32):
        return -signed(instruction.immediate(1))
    if instruction.mnemonic == Mnemonic.LEA and plain_base(instruction) == Register.RSP:
        return -signed(instruction.memory_displacement)
    return None


def is_quick(instruction: Instruction, *, has_frame_pointer: bool = False) -> bool:
    """Whether it cannot take long, as a string operation or a fault on the heap can."""
    if flow(instruction) is not Flow.NEXT or instruction.is_string_instruction:
        return False
    if instruction.mnemonic in (*_UNSAFE, *_SLOW) or instruction.is_privileged:
        return False
    if instruction.has_lock_prefix or instruction.is_save_restore_instruction:
        return False
    bases = (Register.RSP, Register.NONE, *([Register.RBP] if has_frame_pointer else []))
    used = INFO.info(instruction).used_memory()  # which gives a static address no base
    return all(each.base in bases and each.index == Register.NONE for each in used)


def plain_base(instruction: Instruction) -> int | None:
    return instruction.memory_base if instruction.memory_index == Register.NONE else None


def signed(value: int) -> int:
    return value - (1 << 64) if value >> 63 else value


def is_switch(instruction: Instruction) -> bool:
    """Compilers put `notrack` only on the jump of a switch statement."""
    return instruction.segment_prefix == Register.DS


def jump_table(elf: ObjectFile, before: Sequence[Instruction], jump: Instruction) -> Iterator[int]:
    """The entries, and whatever follows them, of the table that an indirect jump reads.

    `before` holds the function's earlier instructions, nearest first.
    """
    if jump.op0_kind == OpKind.MEMORY:
        load, layout = jump, "<Q"
    else:
        sources = [each for each in before[:12] if jump.op0_register in written(each)]
        if sources and sources[0].code == Code.MOV_R64_RM64:
            load, layout = sources[0], "<Q"
        elif loads := [each for each in before[:12] if each.memory_index_scale == 4]:
            if not sources or sources[0].mnemonic not in (Mnemonic.ADD, Mnemonic.LEA):
                return
            load, layout = loads[0], "<i"
        else:
            return
    size = struct.calcsize(layout)
    if load.memory_index_scale != size:
        return
    table = load.memory_displacement
    if load.memory_base != Register.NONE:
        leas = (each for each in before if each.ip < load.ip and each.code == Code.LEA_R64_M)
        bases = (referenced(each) for each in leas if each.op0_register == load.memory_base)
        table = next(filter(None, bases), 0)
    data = elf.read(table, _MAX_TABLE * size) if table else b""
    for (entry,) in struct.iter_unpack(layout, data[: len(data) - len(data) % size]):
        yield entry + table if size == 4 else entry


def after_stack_check(
    prologue: Sequence[Instruction], registers: Sequence[int], offsets: Sequence[int]
) -> int | None:
    """After comparing one of `registers` with a limit at one of `offsets`, and the branch on it."""
    for compare, branch in pairwise(prologue[:7]):
        if (
            compare.code == Code.CMP_R64_RM64
            and compare.op0_register in [REGISTERS[number] for number in registers]
            and compare.memory_displacement in offsets
            and branch.mnemonic == Mnemonic.JBE
        ):
            return branch.next_ip
    return None


def stack_switches(code: Sequence[Instruction]) -> Iterator[tuple[Instruction, int]]:
    """The jumps that leave with another frame's stack pointer, and the bytes that they pop."""
    is_switched = False
    for each in code:
        if flow(each) is Flow.NEXT:
            if each.op0_register == Register.RSP and each.mnemonic == Mnemonic.MOV:
                is_switched = each.op1_register != Register.RBP
            continue
        if is_switched and flow(each) in (Flow.INDIRECT_JUMP, Flow.RETURN):
            yield each, each.stack_pointer_increment
        is_switched = False


def branches_to(elf: ObjectFile, address: int, limit: int) -> list[int]:
    """Where up to `limit` direct calls of, jumps to or loads of `address` may be, unverified."""
    found: list[int] = []
    for start, code in elf.code():
        offsets = find_branches(code, address - start, limit - len(found))
        found += [start + offset for offset in offsets]
    return found
