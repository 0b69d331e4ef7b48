"""Whether a process may want its threads' four hardware breakpoints for itself."""

import os
from contextlib import suppress
from itertools import islice

from ..targets import procfs

_MAX_THREADS = 64
_MAX_DESCRIPTORS = 1024


def why_wanted(pid: int) -> str:
    """Empty when there is no sign of it. The kernel does not tell what a perf event is for."""
    for tid in procfs.thread_ids(pid)[:_MAX_THREADS]:
        status = procfs.read(pid, f"task/{tid}/status")
        if status and "\nTracerPid:\t0\n" not in status:
            return "a debugger is attached to it"
    with suppress(OSError), os.scandir(f"/proc/{pid}/fd") as descriptors:
        for each in islice(descriptors, _MAX_DESCRIPTORS):
            with suppress(OSError):
                if os.readlink(each.path) == "anon_inode:[perf_event]":
                    return "it has a perf event open"
    return ""
