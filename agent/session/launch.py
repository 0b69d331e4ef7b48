"""Starting a program so that it is traced from its first instruction, and otherwise untouched."""

import asyncio
import os
import re
import resource
import shutil
import signal
import subprocess
import sys
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import NoReturn

from ..errors import InputError
from ..targets import loader
from ..triggers.image import Image
from ..triggers.planner import Planner

_LIBRARY = re.compile(r"(?:=> |^\s)(/.*) \(0x", re.MULTILINE)


def find_program(name: str, *, must_be_elf: bool) -> str:
    path = shutil.which(name)
    if not path:
        if os.path.isfile(name):
            hint = "Make it executable." if "/" in name else f"Write it as ./{name}"
            raise InputError(f"cannot run {name}", hint)
        raise InputError(f"no program named {name}", "Check its spelling, or give its path.")
    with open(path, "rb") as file:
        start = file.readline(256)
    if must_be_elf and not start.startswith(b"\x7fELF"):
        if not start.startswith(b"#!"):
            raise InputError(f"{path} is not an ELF file", "Name a compiled program.")
        raise InputError(
            f"{path} is a script for {os.fsdecode(start[2:].strip())}, not an ELF file",
            "Run the program that it starts, or name that in the trigger: PATH:FUNCTION",
        )
    return os.path.abspath(path)


class HeldChild:
    """A child that waits to exec until `release`. If we die first, it never runs.

    Make it before any thread, and before any change of limits or priority that it would inherit.
    """

    def __init__(self, path: str, arguments: Sequence[str]) -> None:
        self.path = self.program = path
        self._loader: list[str] = []  # with its options, when it is what starts the program
        if loader.is_loader(path) and (index := loader.program_index(arguments)):
            self._loader = [path, *arguments[1:index]]
            self.program = os.path.abspath(arguments[index])
        gate, self._gate = os.pipe()
        self._errors, errors = os.pipe()
        self.pid = os.fork()
        if not self.pid:
            os.close(self._gate)
            _exec_when_released(gate, errors, path, arguments)
        os.close(gate)
        os.close(errors)

    async def files(self, planner: Planner) -> list[str]:
        """The executable, then the libraries that its own loader says it will map."""
        with Image(self.pid, [self.program]) as image:
            await image.refresh()
            loaders = [await planner.interpreter(image.files, file) for file in image.loaded]
        paths = [self.program]
        if any(loaders):
            with suppress(OSError, subprocess.TimeoutExpired):
                command = [*(self._loader or loaders[:1]), "--list", self.program]
                listing = subprocess.run(command, capture_output=True, timeout=10, check=False)
                paths += _LIBRARY.findall(os.fsdecode(listing.stdout))
        return [os.path.realpath(path) for path in paths]

    def release(self) -> None:
        os.write(self._gate, b".")
        if failure := os.read(self._errors, 256):
            raise InputError(f"cannot run {self.path}: {failure.decode()}")

    def send_signal(self, number: int) -> None:
        os.kill(self.pid, number)  # it is not yet reaped, so the PID is still its own

    async def exited(self) -> None:
        loop, done = asyncio.get_running_loop(), asyncio.Event()
        pidfd = os.pidfd_open(self.pid)
        loop.add_reader(pidfd, done.set)
        try:
            await done.wait()
        finally:
            loop.remove_reader(pidfd)
            os.close(pidfd)

    def wait(self) -> int:
        """Its exit status, negative for a signal."""
        os.close(self._gate)
        os.close(self._errors)
        return os.waitstatus_to_exitcode(os.waitpid(self.pid, 0)[1])


def _exec_when_released(gate: int, errors: int, path: str, arguments: Sequence[str]) -> NoReturn:
    try:
        if os.read(gate, 1):
            # Python ignores these two, and adds to the environment that it was given.
            signal.signal(signal.SIGPIPE, signal.SIG_DFL)
            signal.signal(signal.SIGXFSZ, signal.SIG_DFL)
            variables = Path("/proc/self/environ").read_bytes().split(b"\0")
            pairs = (variable.partition(b"=") for variable in variables)
            os.execve(path, list(arguments), {name: value for name, _, value in pairs if name})
    except OSError as error:
        os.write(errors, os.strerror(error.errno or 0).encode())
    finally:
        os._exit(127)


def exit_like(status: int) -> NoReturn:
    """Ends this process the way the child ended."""
    if status < 0:
        sys.stderr.flush()
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        with suppress(OSError):
            signal.signal(-status, signal.SIG_DFL)
        os.kill(os.getpid(), -status)
    sys.exit(status if status >= 0 else 128 - status)
