"""perf's numbers for the x86-64 registers, against DWARF's."""

from operator import itemgetter

ARCH = "x86_64"
KERNEL_TEXT = 0xFFFF_FFFF_8000_0000
# enum perf_event_x86_regs of rax, rdx, rcx, rbx, rsi, rdi, rbp, rsp, r8 to r15, rip.
_PERF_NUMBERS = (0, 3, 2, 1, 4, 5, 6, 7, *range(16, 24), 8)
REGISTER_MASK = sum(1 << number for number in _PERF_NUMBERS)

to_perf_order = itemgetter(*map(_PERF_NUMBERS.index, sorted(_PERF_NUMBERS)))


def recorded_places(mask: int) -> list[int]:
    """By DWARF number, where each register comes among those in `mask`, or -1."""
    recorded = [number for number in range(64) if mask >> number & 1]
    return [recorded.index(n) if n in recorded else -1 for n in _PERF_NUMBERS]
