"""How much memory a worker, and snapshots of whole processes, may take.

On cgroup v2 the kubelet has the kernel kill a whole container when it is out of memory. So a
worker must meet a limit of its own before the group meets the group's.
"""

import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

_MOST = 2 << 30
_LEAST = 96 << 20  # with less, a worker could hardly start
_SHARES = 3  # the main process and two workers
_SNAPSHOT_SHARES = 24
_UNLIMITED = 1 << 62

OUT_OF_MEMORY_STATUS = 12  # a worker's exit status


def worker_memory(proc: Path = Path("/proc/self")) -> int:
    return max(_LEAST, min([_MOST, *(limit // _SHARES for limit in _cgroup_limits(proc))]))


def snapshot_memory(proc: Path = Path("/proc/self")) -> int:
    """For whole processes' records: this much while they run, and as much again in the queue.

    Both lie in the main process's third, beside its maps and the copy that goes to the decoder.
    """
    return min([_UNLIMITED, *(limit // _SNAPSHOT_SHARES for limit in _cgroup_limits(proc))])


def _cgroup_limits(proc: Path) -> Iterator[int]:
    """Those of the process's group, and of each group above it that can be seen."""
    with suppress(OSError):  # a kernel without cgroups
        for line in _lines(proc / "cgroup"):
            _, controllers, group = line.split(":", 2)
            if not controllers:
                yield from _limits(proc, "cgroup2", Path(group), "memory.max")
            elif "memory" in controllers.split(","):
                yield from _limits(proc, "cgroup", Path(group), "memory.limit_in_bytes")


def _limits(proc: Path, filesystem: str, group: Path, name: str) -> Iterator[int]:
    for line in _lines(proc / "mountinfo"):
        fields = line.split(" ")
        # A container's mount may begin at its own group. systemd's names hold backslashes.
        root, mount = (field.replace("\\134", "\\") for field in fields[3:5])
        if fields[-3] == filesystem and group.is_relative_to(root):
            below = group.relative_to(root)
            for each in (below, *below.parents):
                with suppress(OSError, ValueError):  # another controller's mount, or "max"
                    yield int(Path(mount, each, name).read_bytes())


def _lines(path: Path) -> list[str]:
    return [os.fsdecode(line) for line in path.read_bytes().split(b"\n") if line]
