"""The rule for unwinding one frame, from the best source that describes its code."""

from ..arch import isa
from ._unwind import make_rule
from .binary import Binary, Rule

FRAME_POINTER = make_rule(*isa.unwinding.FRAME_POINTER)


def rule_at(binary: Binary, address: int, is_call: bool) -> Rule:
    """With `is_call`, `address` is a return address less one."""
    table = binary.function_table if binary.in_function_table(address) else None
    if not table and (rule := binary.unwind_rule(address)):
        return rule
    if signal_frame := isa.unwinding.signal_return(binary.elf, address + is_call):
        return make_rule(*signal_frame)
    if table:
        return make_rule(*table.frame_rule(address))
    return make_rule(*isa.unwinding.inferred_rule(binary.elf, address, is_call))
