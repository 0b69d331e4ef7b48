"""Registers, by their DWARF numbers, and how the kernel, perf and ELF number things."""

from .x86_64.calls import LONGEST_INSTRUCTION, is_direct_call
from .x86_64.elf import DISPLAY_NAME, ELF_MACHINE, RELATIVE_RELOCATION, may_use_shadow_stack
from .x86_64.perf_registers import ARCH, KERNEL_TEXT, REGISTER_MASK, recorded_places, to_perf_order
from .x86_64.registers import (
    BREAKPOINT_LENGTH,
    C_ARGUMENTS,
    C_RESULTS,
    FRAME_POINTER,
    INSTRUCTION_POINTER,
    REGISTER_WORDS,
    STACK_POINTER,
    SYSCALL_ARGUMENTS,
    dwarf_registers,
    syscall_name,
)
from .x86_64.usdt import usdt_operand

__all__ = [
    "ARCH",
    "BREAKPOINT_LENGTH",
    "C_ARGUMENTS",
    "C_RESULTS",
    "DISPLAY_NAME",
    "ELF_MACHINE",
    "FRAME_POINTER",
    "INSTRUCTION_POINTER",
    "KERNEL_TEXT",
    "LONGEST_INSTRUCTION",
    "REGISTER_MASK",
    "REGISTER_WORDS",
    "RELATIVE_RELOCATION",
    "STACK_POINTER",
    "SYSCALL_ARGUMENTS",
    "dwarf_registers",
    "is_direct_call",
    "may_use_shadow_stack",
    "recorded_places",
    "syscall_name",
    "to_perf_order",
    "usdt_operand",
]
