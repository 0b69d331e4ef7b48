"""Describes the traced code to the packet decoder, one basic block at a time."""

from iced_x86 import Decoder, FlowControl, Instruction, Mnemonic

from ..address_space import Function
from . import _flow, _stack
from .branches import Functions

Block = tuple[int, int, int, int, int]  # ending, last, next, target, code: see flow.h

_LONGEST_INSTRUCTION = 15
_LONGEST_BLOCK = 256
_STRAIGHT = (FlowControl.NEXT, FlowControl.XBEGIN_XABORT_XEND)


def describe_block(
    address: int, code: memoryview, function: Function, functions: Functions
) -> Block:
    """`code` holds the bytes from `address` on, and is empty where there are none."""
    flags = functions.code(function.frame) | (_stack.STUB if function.is_plt else 0)
    bounded = function.end - function.start > 1  # nameless code is given as one byte
    if address == function.start and bounded and not function.is_cold:
        flags |= _stack.AT_START
    # Code can run on into the next function without a branch.
    length = min(function.end - address, _LONGEST_BLOCK) if bounded else _LONGEST_BLOCK
    ending, last, following = _flow.NO_CODE, address, address
    for instruction in Decoder(64, bytes(code[: length + _LONGEST_INSTRUCTION]), ip=address):
        if instruction.is_invalid or instruction.ip - address >= length:
            break
        ending, last, following = _flow.ALWAYS, instruction.ip, instruction.next_ip
        if instruction.flow_control not in _STRAIGHT and (branch := _ending(instruction)):
            return branch, last, following, instruction.near_branch_target, flags
    return ending, last, following, following, flags


def _ending(instruction: Instruction) -> int | None:
    if instruction.is_call_near:
        # A call to the next instruction only reads its address, and the CPU does not count it.
        return None if instruction.near_branch_target == instruction.next_ip else _flow.DIRECT_CALL
    if instruction.is_jmp_short_or_near:
        return _flow.ALWAYS
    if instruction.flow_control == FlowControl.CONDITIONAL_BRANCH:
        return _flow.CONDITIONAL
    if instruction.is_jmp_near_indirect:
        return _flow.INDIRECT_JUMP
    if instruction.is_call_near_indirect:
        return _flow.INDIRECT_CALL
    return _flow.NEAR_RETURN if instruction.mnemonic == Mnemonic.RET else _flow.FAR
