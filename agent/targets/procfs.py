"""Reads /proc, where any process may vanish between two lines."""

import os

from ...bpf.pid_namespace import foreign_pid_namespace
from ..errors import TailsnapError
from .cgroup import Cgroups, parse_cgroups


def read(pid: int, name: str, limit: int = 1 << 16) -> str:
    """Empty when the process is gone or the file is closed to us."""
    try:
        descriptor = os.open(f"/proc/{pid}/{name}", os.O_RDONLY | os.O_CLOEXEC)
        try:
            return os.fsdecode(os.read(descriptor, limit))
        finally:
            os.close(descriptor)
    except OSError:
        return ""


def executable(pid: int) -> str | None:
    """The path in the process's own root, even if the file has since been deleted or replaced.

    Empty when we may not look; None for a kernel thread and for a process that has exited.
    """
    try:
        return os.readlink(f"/proc/{pid}/exe").removesuffix(" (deleted)")
    except (FileNotFoundError, ProcessLookupError):
        return None
    except OSError:
        return ""


def cgroups(pid: int) -> Cgroups:
    return parse_cgroups(read(pid, "cgroup"))


def pids() -> list[int]:
    return [int(name) for name in os.listdir("/proc") if name.isdigit()]


def workers(pid: int) -> list[int]:
    """The descendants that it has forked and that still run its executable."""
    children: dict[int, list[int]] = {}
    program = executable(pid)
    for each in pids():
        if executable(each) == program and (stat := read(each, "stat")):
            children.setdefault(int(stat.rpartition(")")[2].split()[1]), []).append(each)
    found = children.pop(pid, [])
    for each in found:
        found += children.pop(each, [])
    return found


def thread_ids(pid: int) -> list[int]:
    try:
        return [int(name) for name in os.listdir(f"/proc/{pid}/task")]
    except OSError:
        return []


def in_host_pid_namespace() -> bool:
    """Raises when /proc numbers processes differently from this process's system calls."""
    # NSpid lists our ID in each namespace from /proc's down to our own.
    try:
        with open("/proc/self/status", "rb") as status:
            is_ours = all(len(line.split()) == 2 for line in status if line.startswith(b"NSpid:"))
    except OSError:
        is_ours = False
    if not is_ours:
        raise TailsnapError(
            "/proc is missing, or belongs to another PID namespace",
            "Mount this namespace's own /proc, or run in the host's (hostPID: true).",
        )
    return foreign_pid_namespace() is None
