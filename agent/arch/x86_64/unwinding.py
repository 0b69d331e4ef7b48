"""Unwind rules for code that call frame information does not describe."""

from collections import deque
from typing import NamedTuple

from iced_x86 import Code, Mnemonic, Register

from ..interface import Flow, FrameRule, ObjectFile
from . import instructions
from .instructions import Instruction

_BP, _SP, _IP = 6, 7, 16
_MAX_STEPS = 2000
_START_UP_LENGTH = 96
_SIGRETURN = (b"\x48\xc7\xc0\x0f\0\0\0\x0f\x05", b"\xb8\x0f\0\0\0\x0f\x05")
_CONTEXT_ORDER = (*range(8, 16), 5, 4, _BP, 3, 1, 0, 2, _SP, _IP)  # of ucontext_t, from byte 40

FRAME_POINTER = FrameRule(_BP, 16, [(_IP, -8), (_BP, -16)], False)
OUTERMOST = FrameRule(_SP, 0, [], False)
_SIGNAL_FRAME = FrameRule(_SP, 40, [(each, 8 * at) for at, each in enumerate(_CONTEXT_ORDER)], True)


def fixed_frame(size: int, is_signal_frame: bool) -> FrameRule:
    """`size` bytes lie below the return address. The top word of them is the frame pointer."""
    saved = [(_IP, -8), *([(_BP, -16)] if size else [])]
    return FrameRule(_SP, size + 8, saved, is_signal_frame)


def signal_return(elf: ObjectFile, resumes_at: int) -> FrameRule | None:
    return _SIGNAL_FRAME if bytes(elf.read(resumes_at, 9)).startswith(_SIGRETURN) else None


def inferred_rule(elf: ObjectFile, address: int, is_call: bool) -> FrameRule:
    """With `is_call`, `address` is a return address less one."""
    if 0 <= address - elf.entry < _START_UP_LENGTH and _is_start_up(elf, address):
        return OUTERMOST
    return _rule_from_epilogue(elf, address + is_call, is_call) or FRAME_POINTER


def _is_start_up(elf: ObjectFile, address: int) -> bool:
    """Whether the file's entry point runs straight on to `address`."""
    before = (
        each
        for each in instructions.decode(elf, elf.entry, address + 16)
        if each.next_ip <= address
    )
    return all(instructions.flow(each) in (Flow.NEXT, Flow.CALL) for each in before)


class _Path(NamedTuple):
    """The stack pointer so far is `base + offset`; `saved` are offsets from `base` too."""

    base: int = _SP
    offset: int = 0
    saved: tuple[tuple[int, int], ...] = ()
    last_call: int | None = None  # the offset at which it was made
    has_pushed: bool = False
    has_frame_pointer: bool = True  # the register still holds what it did in the sample


def _rule_from_epilogue(elf: ObjectFile, start: int, is_call: bool) -> FrameRule | None:
    """Follows the code to a return, adding up what it pops. musl ships no unwind table at all.

    A call may never return, and then another function follows: the path with the fewest wins.
    """
    pending, seen = deque([(start, _Path(last_call=0 if is_call else None))]), set[int]()
    while pending and len(seen) < _MAX_STEPS:
        address, path = pending.popleft()
        if not elf.is_code(address):
            continue
        for each in instructions.decode(elf, address, address + _MAX_STEPS):
            if each.ip in seen:
                break
            seen.add(each.ip)
            if (flow := instructions.flow(each)) is Flow.NEXT:
                if (following := _after(path, each)) is None:
                    break
                path = following
                continue
            if _leaves(path, each):
                frame = path.offset + 8
                saved = [(register, offset - frame) for register, offset in path.saved]
                return FrameRule(path.base, frame, [*saved, (_IP, -8)], False)
            if flow is Flow.CALL:
                pending.append((each.next_ip, path._replace(last_call=path.offset)))
            elif flow in (Flow.JUMP, Flow.BRANCH):
                pending.appendleft((instructions.target(each) or 0, path))
            if flow is not Flow.BRANCH:
                break
    return None


def _leaves(path: _Path, each: Instruction) -> bool:
    """Whether this is a return, or a tail call, of the function in which the path began."""
    flow = instructions.flow(each)
    is_tail_call = flow is Flow.INDIRECT_JUMP and (path.saved or instructions.referenced(each))
    if path.offset < 0 or not (flow is Flow.RETURN or is_tail_call):
        return False
    # Calls are made at multiples of 16, so the function's own return is 8 off from them.
    return not path.has_pushed or path.last_call is None or (path.offset - path.last_call) % 16 == 8


def _after(path: _Path, each: Instruction) -> _Path | None:
    written = instructions.written(each)
    if Register.RSP not in written and Register.RBP not in written:
        return path
    popped = each.op0_register if each.code == Code.POP_R64 else None
    growth = instructions.stack_growth(each)
    if growth is None:
        is_move = each.mnemonic == Mnemonic.MOV and each.op1_register == Register.RBP
        if not path.has_frame_pointer:
            return None
        if each.mnemonic == Mnemonic.LEAVE or is_move:
            path = _Path(_BP)
        elif each.mnemonic == Mnemonic.LEA and instructions.plain_base(each) == Register.RBP:
            path = _Path(_BP, instructions.signed(each.memory_displacement))
        else:
            return None
        popped, growth = (Register.RBP, -8) if each.mnemonic == Mnemonic.LEAVE else (None, 0)
    # A slot below the sample's stack pointer is filled only later, from the register itself.
    if popped in instructions.REGISTERS and (path.offset >= 0 or path.base == _BP):
        path = path._replace(
            saved=(*path.saved, (instructions.REGISTERS.index(popped), path.offset))
        )
    return path._replace(
        offset=path.offset - growth,
        has_pushed=path.has_pushed or growth > 0,
        has_frame_pointer=path.has_frame_pointer and Register.RBP not in written,
    )
