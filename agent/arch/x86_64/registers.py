"""x86-64's registers and system calls, as the kernel records them."""

from collections.abc import Sequence

from ....bpf import libseccomp

# The index into struct pt_regs of each register, by DWARF number.
REGISTER_WORDS = (10, 12, 11, 5, 13, 14, 4, 19, 9, 8, 7, 6, 3, 2, 1, 0, 16)
# DWARF numbers.
FRAME_POINTER, STACK_POINTER, INSTRUCTION_POINTER = 6, 7, 16
C_ARGUMENTS = (5, 4, 1, 2, 8, 9)
C_RESULTS = (0, 1)
SYSCALL_ARGUMENTS = (5, 4, 1, 10, 8, 9)
BREAKPOINT_LENGTH = 8
_ORIG_AX = 15


def dwarf_registers(regs: Sequence[int]) -> tuple[int, ...]:
    return tuple(regs[word] for word in REGISTER_WORDS)


def syscall_name(regs: Sequence[int]) -> str:
    """Empty when the thread entered the kernel by an interrupt or a fault."""
    number = regs[_ORIG_AX]
    return "" if number >> 31 else libseccomp.syscall_name("x86_64", number) or f"syscall {number}"
