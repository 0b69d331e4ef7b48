"""Unwinding through cgo, where frames alternate between a goroutine's stack and its thread's."""

import struct
from collections.abc import Sequence
from dataclasses import dataclass

from ...arch import abi
from ..interface import NativeUnwinder, Walk

_BP, _SP, _IP = abi.FRAME_POINTER, abi.STACK_POINTER, abi.INSTRUCTION_POINTER
_TRAILER = struct.Struct("<4Q")  # struct second_stack in bpf/src/go_stacks.c
MARK = (0x326B63617473A7F1).to_bytes(8, "little")
_LEAVE_GOROUTINE = ("runtime.asmcgocall", "runtime.systemstack", "runtime.mcall")
_ENTER_GOROUTINE = "runtime.cgocallback"
_STAND_IN = "runtime.systemstack_switch"  # on the goroutine's stack, for the function that left it
_MAX_SWITCHES = 256


@dataclass(frozen=True, slots=True)
class _Copy:
    start: int
    memory: bytes

    def above(self, address: int) -> bytes:
        return self.memory[address - self.start :] if address >= self.start else b""

    def word(self, address: int) -> int:
        return int.from_bytes(self.above(address)[:8], "little")


def unwind_two_stacks(
    registers: Sequence[int], memory: bytes, native: NativeUnwinder
) -> Walk | None:
    """`native` walks one stack, and gets stuck in the function that came from the other."""
    if len(memory) < _TRAILER.size:
        return None
    name_at, frame_size_at = native.name_at, native.frame_size_at
    offset, second_sp, second_ip, _ = _TRAILER.unpack(memory[-_TRAILER.size :])
    first = _Copy(registers[_SP], memory[:offset])
    second = _Copy(second_sp, memory[offset : -_TRAILER.size])
    goroutine, thread = (second, first) if second_ip else (first, second)
    stack, resumed = first, _registers(second_ip, second_sp)
    addresses: list[int] = []
    pointers: list[int] = []
    for _ in range(_MAX_SWITCHES):
        found, at, complete = native.walk(registers, stack.above(registers[_SP]))
        if not found:
            break
        skipped = name_at(found[0]) == _STAND_IN
        addresses += found[skipped:]
        pointers += at[skipped:]
        if complete:
            return tuple(addresses), tuple(pointers), True
        name, sp = name_at(found[-1]), at[-1]
        if stack is thread and name in _LEAVE_GOROUTINE:
            stack, registers = goroutine, resumed
        elif stack is goroutine and name == _ENTER_GOROUTINE and (size := frame_size_at(found[-1])):
            # It has a frame on each stack. Its callee saved the pointer to the thread's one.
            resumed = _registers(goroutine.word(sp + size), sp + size + 8)
            frame = goroutine.word(sp - 16)
            caller = thread.word(frame + 8)
            if not caller:
                break
            stack, registers = thread, _registers(caller - 1, frame + 16, thread.word(frame))
        else:
            break
    return tuple(addresses), tuple(pointers), False


def _registers(ip: int, sp: int, bp: int = 0) -> list[int]:
    registers = [0] * (_IP + 1)
    registers[_IP], registers[_SP], registers[_BP] = ip, sp, bp
    return registers
