"""Whether a process waits for events, and on which threads, as /proc shows it."""

import os
from contextlib import suppress

from ...bpf.libseccomp import syscall_name
from ..arch import abi
from . import procfs

_POLLS = ("epoll_wait", "epoll_pwait", "epoll_pwait2", "poll", "ppoll", "select", "pselect6")
_MAX_THREADS = 256


def has_epoll(pid: int) -> bool:
    with suppress(OSError), os.scandir(f"/proc/{pid}/fd") as descriptors:
        for each in descriptors:
            with suppress(OSError):
                if os.readlink(each.path) == "anon_inode:[eventpoll]":
                    return True
    return False


def has_children(pid: int) -> bool:
    return bool(procfs.read(pid, f"task/{pid}/children").strip())


def thread_names(pid: int) -> dict[int, str]:
    tids = procfs.thread_ids(pid)[:_MAX_THREADS]
    return {tid: procfs.read(pid, f"task/{tid}/comm").removesuffix("\n") for tid in tids}


def may_be_polling(pid: int, tid: int) -> bool:
    """Right now. True too when we may not look."""
    number = procfs.read(pid, f"task/{tid}/syscall").partition(" ")[0].strip()
    return not number or (number.isdigit() and syscall_name(abi.ARCH, int(number)) in _POLLS)
