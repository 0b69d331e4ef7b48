"""A program's registers and stack at every instruction, beside the calls that it truly made."""

import ctypes
import os
import signal
import subprocess
from contextlib import contextmanager

from iced_x86 import Decoder, Mnemonic

from tailsnap.agent.model.snapshot import Stack

_TRACEME, _CONT, _SINGLESTEP, _GETREGS = 0, 7, 9, 12
_DWARF_ORDER = (10, 12, 11, 5, 13, 14, 4, 19, 9, 8, 7, 6, 3, 2, 1, 0, 16)  # in user_regs_struct
_ptrace = ctypes.CDLL(None).ptrace
_ptrace.argtypes = (ctypes.c_long, ctypes.c_long, ctypes.c_void_p, ctypes.c_void_p)


@contextmanager
def stopped_at_int3(program):
    with subprocess.Popen(
        [program],
        env={},
        stdout=subprocess.DEVNULL,
        preexec_fn=lambda: _ptrace(_TRACEME, 0, None, None),
    ) as process:
        try:
            os.waitpid(process.pid, 0)
            _ptrace(_CONT, process.pid, None, None)
            os.waitpid(process.pid, 0)
            yield process.pid
        finally:
            process.kill()


def stacks(pid):
    """Until the next int3: each stack, and the addresses that an unwinder should find above it."""
    callers = []  # the stack pointer that each will go on with, and its address
    registers, pending = (ctypes.c_uint64 * 27)(), 0
    with open(f"/proc/{pid}/mem", "rb", buffering=0) as memory:
        while True:
            _ptrace(_GETREGS, pid, None, registers)
            values = tuple(registers[index] for index in _DWARF_ORDER)
            ip, sp = values[16], values[7]
            stack = Stack(ip, registers=values, memory=os.pread(memory.fileno(), 32768, sp))
            if pending:  # the kernel has just entered a handler
                callers.append((sp + 8, int.from_bytes(stack.memory[:8], "little")))
            while callers and callers[-1][0] <= sp:
                callers.pop()
            instruction = Decoder(64, os.pread(memory.fileno(), 15, ip), ip=ip).decode()
            if instruction.mnemonic == Mnemonic.INT3:
                return
            yield stack, [address for _, address in reversed(callers)]
            pending = _step(pid, 0)
            if pending:
                _ptrace(_GETREGS, pid, None, registers)
                callers.append((registers[19], registers[16]))
                _step(pid, pending)
            elif instruction.is_call_near or instruction.is_call_near_indirect:
                callers.append((sp, instruction.next_ip - 1))


def _step(pid, passed):
    """Gives the signal that came in place of the step, if one did."""
    _ptrace(_SINGLESTEP, pid, None, passed)
    status = os.waitpid(pid, 0)[1]
    assert os.WIFSTOPPED(status)
    return 0 if os.WSTOPSIG(status) == signal.SIGTRAP else os.WSTOPSIG(status)
