"""Sends a child ahead to a FUSE file system.

Once a FUSE server has taken a request, not even SIGKILL ends the wait for its answer, and a process
with such a thread cannot finish exiting. Waiting for a child can always be ended.
"""

import os
import re
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

_LOOK_UP = "import os, sys; os.stat(sys.argv[1])"
_READ = """
import os, stat, sys
handle = os.open(sys.argv[1], os.O_PATH)
if stat.S_ISREG(os.fstat(handle).st_mode):
    os.read(os.open(f"/proc/self/fd/{handle}", os.O_RDONLY | os.O_NONBLOCK), 4)
"""
_MOUNT = re.compile(rb"^\d+ \d+ (\d+):(\d+) \S+ (\S+) .* - fuse(?:blk)?[. ]", re.MULTILINE)


def await_mapping(pid: int, device: int, start: int, end: int) -> None:
    """Returns when the mapped file answers, and at once if it is not on FUSE."""
    # Every FUSE mount has a backing device of its own number, which spares most files the search.
    name = f"/sys/class/bdi/{os.major(device)}:{os.minor(device)}"
    may_be = os.path.exists(f"{name}-fuseblk" if os.major(device) else name)
    if may_be and device in _mounts(pid).values():
        _send_ahead(_READ, f"/proc/{pid}/map_files/{start:x}-{end:x}")


def await_path(pid: int, path: str) -> None:
    """The same for a path in the process's root. A link into FUSE is not noticed."""
    if any(path.startswith(f"{point.rstrip('/')}/") for point in _mounts(pid)):
        _send_ahead(_LOOK_UP, f"/proc/{pid}/root{path}")


def _mounts(pid: int) -> dict[str, int]:
    with suppress(OSError):
        found = _MOUNT.findall(Path(f"/proc/{pid}/mountinfo").read_bytes())
        return {
            os.fsdecode(point.replace(b"\\040", b" ")): os.makedev(int(major), int(minor))
            for major, minor, point in found
        }
    return {}


def _send_ahead(code: str, path: str) -> None:
    # A child closes our descriptors, which FUSE is asked about. Before Python 3.11.4, its parent
    # keeps the interpreter's lock meanwhile if it used vfork.
    vars(subprocess)["_USE_VFORK"] = False
    nothing = subprocess.DEVNULL
    with suppress(OSError, ValueError):
        command = [sys.executable, "-I", "-S", "-c", code, path]
        subprocess.run(command, stdin=nothing, stdout=nothing, stderr=nothing, env={}, check=False)
