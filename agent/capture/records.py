"""From the BPF programs' records to samples and waits."""

import ctypes
import struct
from array import array
from typing import NamedTuple

from ...bpf import layout
from ...exporters.text import printable
from ..arch.x86_64.registers import INSTRUCTION_POINTER, dwarf_registers, syscall_name
from ..model.snapshot import Stack, Wait

StrandId = tuple[int, int]  # struct strand_key

PERF_HEADER_BYTES = 12  # struct perf_event_header, and the size of the raw data
_PREFIX = struct.Struct("QQQQIIH")
PREFIX_BYTES = _PREFIX.size
_HEADER_BYTES = ctypes.sizeof(layout.RecordHeader)


class Prefix(NamedTuple):
    """The first fields of a record, which are enough to choose it by."""

    time: int
    goroutine: int
    id: int
    sequence: int
    pid: int
    tid: int
    kind: int

    @classmethod
    def of(cls, record: bytes, offset: int = 0) -> "Prefix":
        return cls._make(_PREFIX.unpack_from(record, offset))

    @property
    def strand(self) -> StrandId:
        return self.goroutine, self.id


def strand_id(key: layout.StrandKey) -> StrandId:
    return key.goroutine, key.id


def header_of(record: bytes) -> layout.RecordHeader:
    return layout.RecordHeader.from_buffer_copy(record)


def without_stack(record: bytes) -> bytes:
    return record[:_HEADER_BYTES]


def stack_of(record: bytes, include_kernel: bool) -> Stack | None:
    if len(record) == _HEADER_BYTES:
        return None
    header = header_of(record)
    start = _HEADER_BYTES + (layout.KERNEL_FRAMES * 8 if include_kernel else 0)
    data = record[start : start + header.data_bytes]
    kernel = tuple(array("Q", record[_HEADER_BYTES : _HEADER_BYTES + header.kernel_bytes]))
    registers = dwarf_registers(header.regs[:])
    ip = registers[INSTRUCTION_POINTER]
    if header.data_kind == layout.RecordData.MEMORY:
        return Stack(ip, kernel=kernel, registers=registers, memory=data)
    words = array("Q", data)
    if header.data_kind == layout.RecordData.CALLCHAIN:
        return Stack(ip, tuple(words), kernel, registers)
    branches = tuple(zip(words[::3], words[1::3], strict=True))
    return Stack(ip, (), kernel, registers, branches=branches, branch_index=header.branch_index)


def wait_of(record: bytes, include_kernel: bool) -> Wait:
    header = header_of(record)
    wait = header.wait
    return Wait(
        header.pid,
        header.tid,
        wait.start,
        wait.woken,
        header.time,
        stack_of(record, include_kernel),
        syscall_name(header.regs) if wait.blocked else "",
        _task_name(wait.waker) if wait.blocked else "",
        _task_name(wait.ran_instead),
        wait.earlier_blocked,
        wait.earlier_runnable,
    )


def _task_name(task: layout.Task) -> str:
    if task.tid == layout.WOKEN_BY_INTERRUPT:
        return "interrupt"
    name = printable(task.name)
    if task.tid:
        return f"{name}[{task.tid}]"
    return "" if name.startswith("swapper/") else name
