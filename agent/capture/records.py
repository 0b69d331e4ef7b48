"""From the BPF programs' records to samples and waits."""

from array import array

from ...bpf import layout
from ...bpf.descriptors import peer_of
from ...bpf.records import HEADER_BYTES, header_of
from ...exporters.text import printable
from ..arch.abi import INSTRUCTION_POINTER, dwarf_registers, syscall_name
from ..model.snapshot import Stack, Wait
from .wait_reasons import reason_of


def stack_of(record: bytes, include_kernel: bool) -> Stack | None:
    if len(record) == HEADER_BYTES:
        return None
    header = header_of(record)
    start = HEADER_BYTES + (layout.KERNEL_FRAMES * 8 if include_kernel else 0)
    data = record[start : start + header.data_bytes]
    section = record[start + header.data_bytes :][: header.section_bytes]
    kernel = tuple(array("Q", record[HEADER_BYTES : HEADER_BYTES + header.kernel_bytes]))
    registers = dwarf_registers(header.regs[:])
    ip = registers[INSTRUCTION_POINTER]
    if header.data_kind == layout.RecordData.MEMORY:
        return Stack(ip, kernel=kernel, registers=registers, memory=data, section=section)
    memory = b""
    if header.data_kind == layout.RecordData.MEMORY_AND_BRANCHES:
        memory, data = data, section
    words = array("Q", data)
    if header.data_kind == layout.RecordData.CALLCHAIN:
        return Stack(ip, tuple(words), kernel, registers, section=section)
    branches = tuple(zip(words[::3], words[1::3], strict=True))
    return Stack(ip, (), kernel, registers, memory, branches, header.branch_index)


def wait_of(record: bytes, include_kernel: bool) -> Wait:
    header = header_of(record)
    wait = header.wait
    syscall = syscall_name(header.regs) if wait.blocked else ""
    return Wait(
        header.pid,
        header.tid,
        wait.start,
        wait.woken,
        header.time,
        stack_of(record, include_kernel),
        syscall,
        _task_name(wait.waker) if wait.blocked else "",
        _task_name(wait.ran_instead),
        wait.earlier_blocked,
        wait.earlier_runnable,
        reason_of(header, syscall) if wait.blocked else None,
        printable(peer_of(header.target.descriptor)),
        bool(wait.throttled),
    )


def _task_name(task: layout.Task) -> str:
    if task.tid == layout.WOKEN_BY_INTERRUPT:
        return "interrupt"
    if task.tid == layout.WOKEN_BY_SCHEDULER:
        return "scheduler"
    name = printable(task.name)
    if task.tid:
        return f"{name}[{task.tid}]"
    return "" if name.startswith("swapper/") else name
