"""What a run of x86-64 instructions changes, for a probe that stands in for one at its far end."""

from iced_x86 import Code, ConditionCode, Instruction, Mnemonic, Register

from ..interface import Position
from .instructions import INFO, REGISTERS, WRITES, plain_base, signed, stack_growth, written

# In the order of their opcodes, in which the lowest bit negates. bpf/src/x86_64.c decodes them.
_CONDITIONS = (
    *(ConditionCode.O, ConditionCode.NO, ConditionCode.B, ConditionCode.AE),
    *(ConditionCode.E, ConditionCode.NE, ConditionCode.BE, ConditionCode.A),
    *(ConditionCode.S, ConditionCode.NS, ConditionCode.P, ConditionCode.NP),
    *(ConditionCode.L, ConditionCode.GE, ConditionCode.LE, ConditionCode.G),
)
_WORD = 8


def condition(branch: Instruction, *, taken: bool) -> int | None:
    """The state of the flags in which it goes that way; None if the flags do not decide."""
    if not branch.is_jcc_short_or_near:
        return None
    return _CONDITIONS.index(branch.condition_code) ^ (not taken)


def clobbered(instruction: Instruction) -> set[int]:
    """The general registers that it writes, by DWARF number."""
    return {REGISTERS.index(each) for each in written(instruction) if each in REGISTERS}


def stores(instruction: Instruction, *, on_stack_too: bool = False) -> bool:
    """Whether it writes memory."""
    writes = (each for each in INFO.info(instruction).used_memory() if each.access in WRITES)
    return any(on_stack_too or each.base != Register.RSP for each in writes)


def position_before(instruction: Instruction, after: Position) -> Position | None:
    """The same place on the stack, by the registers as they are before the instruction."""
    if after.from_frame_pointer:
        return None if Register.RBP in written(instruction) else after
    if instruction.code == Code.LEAVEQ:
        return Position(after.offset + _WORD, from_frame_pointer=True)
    if instruction.op0_register == Register.RSP:
        if instruction.mnemonic == Mnemonic.MOV and instruction.op1_register == Register.RBP:
            return Position(after.offset, from_frame_pointer=True)
        if instruction.mnemonic == Mnemonic.LEA and plain_base(instruction) == Register.RBP:
            offset = after.offset + signed(instruction.memory_displacement)
            return Position(offset, from_frame_pointer=True)
    growth = stack_growth(instruction)
    return None if growth is None else Position(after.offset - growth)
