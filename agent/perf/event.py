"""perf_event_open(2)."""

import ctypes
import fcntl
import os
from ctypes import c_int32, c_uint16, c_uint32, c_uint64
from enum import IntEnum, IntFlag
from pathlib import Path
from typing import Self

from ...bpf.syscalls import syscall


class EventType(IntEnum):
    HARDWARE = 0
    SOFTWARE = 1
    TRACEPOINT = 2
    HW_CACHE = 3
    RAW = 4
    BREAKPOINT = 5


class Software(IntEnum):
    CPU_CLOCK = 0
    TASK_CLOCK = 1
    CONTEXT_SWITCHES = 3
    DUMMY = 9
    BPF_OUTPUT = 10


class SampleType(IntFlag):
    IP = 1 << 0
    TID = 1 << 1
    TIME = 1 << 2
    ADDR = 1 << 3
    READ = 1 << 4
    CALLCHAIN = 1 << 5
    ID = 1 << 6
    CPU = 1 << 7
    PERIOD = 1 << 8
    STREAM_ID = 1 << 9
    RAW = 1 << 10
    BRANCH_STACK = 1 << 11
    REGS_USER = 1 << 12
    STACK_USER = 1 << 13
    IDENTIFIER = 1 << 16


class Flag(IntFlag):
    DISABLED = 1 << 0
    INHERIT = 1 << 1
    PINNED = 1 << 2
    EXCLUDE_USER = 1 << 4
    EXCLUDE_KERNEL = 1 << 5
    EXCLUDE_HV = 1 << 6
    EXCLUDE_IDLE = 1 << 7
    MMAP = 1 << 8
    COMM = 1 << 9
    FREQ = 1 << 10
    TASK = 1 << 13
    WATERMARK = 1 << 14
    PRECISE_IP = 3 << 15  # a number from 0 to 3
    SAMPLE_ID_ALL = 1 << 18
    EXCLUDE_GUEST = 1 << 20
    MMAP2 = 1 << 23
    COMM_EXEC = 1 << 24
    USE_CLOCKID = 1 << 25
    CONTEXT_SWITCH = 1 << 26
    WRITE_BACKWARD = 1 << 27
    INHERIT_THREAD = 1 << 35


class Attr(ctypes.Structure):
    """struct perf_event_attr. Each union goes by its first member's name."""

    _fields_ = (
        ("type", c_uint32),
        ("size", c_uint32),
        ("config", c_uint64),
        ("sample_period", c_uint64),
        ("sample_type", c_uint64),
        ("read_format", c_uint64),
        ("flags", c_uint64),
        ("wakeup_events", c_uint32),
        ("bp_type", c_uint32),
        ("config1", c_uint64),
        ("config2", c_uint64),
        ("branch_sample_type", c_uint64),
        ("sample_regs_user", c_uint64),
        ("sample_stack_user", c_uint32),
        ("clockid", c_int32),
        ("sample_regs_intr", c_uint64),
        ("aux_watermark", c_uint32),
        ("sample_max_stack", c_uint16),
        ("reserved", c_uint16),
    )

    def __init__(self, **fields: int) -> None:
        super().__init__(**{"size": ctypes.sizeof(self), **fields})


_FD_CLOEXEC = 8
_ENABLE = 0x2400
_DISABLE = 0x2401
_SET_BPF = 0x40042408


class PerfEvent:
    """An open event. Raises OSError with the kernel's errno when it cannot be opened."""

    def __init__(self, attr: Attr, *, pid: int = -1, cpu: int = -1) -> None:
        self.fd = syscall("perf_event_open", ctypes.addressof(attr), pid, cpu, -1, _FD_CLOEXEC)

    def enable(self) -> None:
        fcntl.ioctl(self.fd, _ENABLE, 0)

    def disable(self) -> None:
        fcntl.ioctl(self.fd, _DISABLE, 0)

    def set_program(self, program: int) -> None:
        fcntl.ioctl(self.fd, _SET_BPF, program)

    def close(self) -> None:
        if self.fd >= 0:
            os.close(self.fd)
            self.fd = -1

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def open_with_program(attr: Attr, program: int, *, pid: int = -1, cpu: int = -1) -> PerfEvent:
    attr.flags |= Flag.DISABLED
    event = PerfEvent(attr, pid=pid, cpu=cpu)
    try:
        event.set_program(program)
        event.enable()
    except OSError:
        event.close()
        raise
    return event


def parse_cpu_list(text: str) -> list[int]:
    """The CPUs in a sysfs list such as "0-3,8"."""
    ranges = (part.partition("-") for part in text.strip().split(",") if part)
    return [cpu for low, _, high in ranges for cpu in range(int(low), int(high or low) + 1)]


def online_cpus() -> list[int]:
    return parse_cpu_list(Path("/sys/devices/system/cpu/online").read_text())
