"""A process, as far as matching needs to know it."""

import os
from contextlib import suppress
from dataclasses import dataclass
from functools import partial

from ...exporters.text import printable
from ..binaries import file_threads, fuse
from ..binaries.local_files import open_in_root
from . import loader, procfs
from .cgroup import Cgroups

_PF_KTHREAD = 0x00200000
_COMM_LENGTH = 15


@dataclass(frozen=True, slots=True)
class Process:
    pid: int
    started: int  # in clock ticks since boot; with the PID, it names one process for good
    parent: int
    executable: str  # empty when we may not look
    names: tuple[str, ...]  # the file's, then the one it was started under, if that differs
    cgroups: Cgroups


def read_process(pid: int) -> Process | None:
    """None for a kernel thread, and for a process that has exited."""
    if (executable := loader.program(pid)) is None:
        return None
    head, _, tail = procfs.read(pid, "stat").rpartition(") ")
    fields = tail.split()  # from the third of proc(5)
    if len(fields) < 20 or int(fields[6]) & _PF_KTHREAD:
        return None
    names = _names(pid, os.path.basename(executable), comm=head.partition("(")[2])
    return Process(pid, int(fields[19]), int(fields[1]), executable, names, procfs.cgroups(pid))


def _names(pid: int, file: str, comm: str) -> tuple[str, ...]:
    # Programs are often started through a link: Debian's redis-server leads to redis-check-rdb.
    if file[:_COMM_LENGTH] == comm:
        return (file,)
    if len(comm) == _COMM_LENGTH:
        whole = os.path.basename(procfs.read(pid, "cmdline", 4096).partition("\0")[0])
        comm = whole if whole.startswith(comm) else comm
    return (file, comm) if file else (comm,)


def is_tailsnap(process: Process) -> bool:
    """This process or one of its workers, where a probe could set itself off."""
    own = os.getpid()
    interpreter = loader.program(own)
    ancestor: Process | None = process
    while ancestor and ancestor.executable == interpreter:
        if ancestor.pid == own:
            return True
        ancestor = read_process(ancestor.parent)
    return False


def leads_to_executable(path: str, process: Process) -> bool:
    """Whether `path`, with its links followed inside the process's root, is its executable.

    Raises MountHangingError.
    """
    return file_threads.call(_queue(path, process), partial(_leads, path, process), printable(path))


async def follow_to_executable(path: str, process: Process) -> bool:
    """`leads_to_executable` for the event loop."""
    follow = partial(_leads, path, process)
    return await file_threads.run(_queue(path, process), follow, printable(path))


def _queue(path: str, process: Process) -> tuple[str, str]:
    mounts = ""
    with suppress(OSError):
        mounts = os.readlink(f"/proc/{process.pid}/ns/mnt")
    return mounts, os.path.dirname(path)


def _leads(path: str, process: Process) -> bool:
    fuse.await_path(process.pid, path)
    try:
        root = os.open(f"/proc/{process.pid}/root", os.O_PATH | os.O_CLOEXEC)
    except OSError:
        return False
    try:
        file = open_in_root(root, path)
    finally:
        os.close(root)
    if file is None:
        return False
    try:
        target = os.readlink(f"/proc/self/fd/{file}")
        return target in (process.executable, procfs.executable(process.pid))
    finally:
        os.close(file)
