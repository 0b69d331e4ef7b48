"""Reading the kernel's state of threads and goroutines while their calls are going on."""

from collections.abc import Iterator
from ctypes import c_uint32

from ...bpf import layout
from ...bpf.programs import Programs
from .records import without_stack


def strands_of(programs: Programs, pid: int) -> Iterator[layout.Strand]:
    for key in {bytes(key): key for key in programs.strands}.values():
        if (strand := programs.strands.get(key)) and strand.pid == pid:
            yield strand


def goroutines_of(programs: Programs, pid: int) -> Iterator[layout.Strand]:
    return (strand for strand in strands_of(programs, pid) if strand.key.goroutine)


def goroutines_before(programs: Programs, pid: int, when: int) -> Iterator[layout.Strand]:
    """Those whose calls all began before `when`.

    The news of an exec comes late, and by then the new program may have calls of its own.
    """
    for strand in goroutines_of(programs, pid):
        if 0 < max(call.start for call in strand.calls) < when:
            yield strand


def forget_goroutines(programs: Programs, pid: int) -> None:
    """Only once no probe in the process can fire, or a slot could be released twice."""
    for strand in goroutines_of(programs, pid):
        forget_goroutine(programs, strand)


def forget_goroutine(programs: Programs, strand: layout.Strand) -> None:
    programs.strands.discard(strand.key)
    if strand.wait.slot:
        programs.release_slot(strand.wait.slot)


def present_wait(programs: Programs, strand: layout.Strand, now: int) -> bytes:
    """The record that the strand's wait would get if it ended now."""
    wait = strand.wait
    slot = programs.slots[c_uint32(wait.slot - 1)] if wait.slot else None
    # If it woke meanwhile, the slot may hold another thread's stack.
    again = programs.strands.get(strand.key)
    has_stack = slot is not None and again is not None and again.wait.start == wait.start
    record = slot if slot and has_stack else layout.Record()
    header = record.header
    header.time, header.key, header.sequence = now, strand.key, strand.totals.records
    header.pid, header.tid, header.kind = strand.pid, strand.tid, layout.RecordKind.WAIT
    header.wait = wait
    if not wait.blocked:
        header.wait.woken = wait.start
    elif wait.woken < wait.start:
        header.wait.woken, header.wait.waker = now, layout.Task()
    if has_stack:
        return bytes(record)
    header.regs[:] = [2**64 - 1] * len(header.regs)
    return without_stack(bytes(record))
