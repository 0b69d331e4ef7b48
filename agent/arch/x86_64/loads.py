"""Which fields of a structure a short run of code reads."""

from collections.abc import Iterable

from iced_x86 import Code, OpKind, Register

from ..interface import Flow
from .instructions import REGISTERS, Instruction, flow, target, written

_MOVES = (Code.MOV_R64_RM64, Code.MOV_RM64_R64)


def loads_before_call(
    code: Iterable[Instruction], callee: int, *, source: int, result: int
) -> tuple[int, ...]:
    """The offsets by which register `result` was loaded from `source` when `callee` is reached.

    Registers go by their DWARF numbers. Empty unless plain moves, and no branch, lead there.
    """
    known: dict[int, tuple[int, ...]] = {REGISTERS[source]: ()}
    for each in code:
        if flow(each) is not Flow.NEXT:
            return known.get(REGISTERS[result], ()) if target(each) == callee else ()
        loads = None
        if each.code in _MOVES and each.op0_kind == OpKind.REGISTER:
            if each.op1_kind == OpKind.REGISTER:
                loads = known.get(each.op1_register)
            elif each.memory_base in known and each.memory_index == Register.NONE:
                is_plain = each.segment_prefix == Register.NONE and each.memory_displacement < 4096
                loads = (*known[each.memory_base], each.memory_displacement) if is_plain else None
        for register in written(each):
            known.pop(register, None)
        if loads is not None:
            known[each.op0_register] = loads
    return ()
