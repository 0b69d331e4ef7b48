"""Programs that are started through their dynamic loader: `ld.so [OPTIONS] PROGRAM`."""

import os
import re
from collections.abc import Sequence
from contextlib import suppress

from . import procfs
from .regions import read_regions

_LOADER = re.compile(r"ld(-linux.*|-musl.*|-[0-9.]+)?\.so(\.[0-9]+)?")
_TAKE_A_VALUE = (
    "--library-path",
    "--glibc-hwcaps-prepend",
    "--glibc-hwcaps-mask",
    "--inhibit-rpath",
    "--audit",
    "--preload",
    "--argv0",
)


def is_loader(path: str) -> bool:
    return bool(_LOADER.fullmatch(os.path.basename(path)))


def program_index(arguments: Sequence[str]) -> int | None:
    """Where the program is in a loader's command line."""
    index = 1
    while index < len(arguments) and arguments[index].startswith("--"):
        index += 2 if arguments[index] in _TAKE_A_VALUE else 1
    return index if index < len(arguments) and arguments[index] else None


def named_program(pid: int) -> str:
    """What a loader has been asked to run, whether or not it has mapped that yet."""
    arguments = procfs.read(pid, "cmdline").split("\0")
    if index := program_index(arguments):
        with suppress(OSError):
            directory = os.readlink(f"/proc/{pid}/cwd")
            return os.path.normpath(os.path.join(directory, arguments[index]))
    return ""


def program(pid: int) -> str | None:
    """As `procfs.executable`, but for a loader, the program that it has mapped."""
    executable = procfs.executable(pid)
    if not executable or not is_loader(executable):
        return executable
    named = os.path.basename(named_program(pid))
    with suppress(OSError):
        files = {os.path.basename(each.path): each.path for each in read_regions(pid) if each.inode}
        # It may have been named through a link, or have changed its command line since.
        others = (path for name, path in reversed(files.items()) if ".so" not in name)
        return files.get(named) or next(others, executable)
    return executable
