"""Has the BPF programs add an interpreter's frames to the stacks of the process that runs it."""

import logging
import os
from contextlib import suppress
from functools import partial

from ...bpf.errors import BpfError
from ...bpf.layout import INTERPRETER_WORDS
from ...exporters import metrics as catalogue
from ...exporters.text import printable
from ..binaries import file_threads
from ..binaries.file_threads import MountHangingError
from ..errors import TailsnapError
from ..model.interpreter import Interpreter, LoadedInterpreter
from ..targets import procfs
from ..targets.mapped_file import MappedFile
from ..targets.memory import LiveInterpreter
from .image import Image
from .services import Services

log = logging.getLogger(__name__)


class InterpreterFrames:
    def __init__(self, services: Services, image: Image) -> None:
        self._services = services
        self._image = image
        self._settled: MappedFile | None = None
        self._execs = 0

    async def place(self) -> None:
        """Of several interpreters in one process, the first that was loaded gets its frames."""
        image, execs = self._image, self._execs
        if self._settled in image.loaded:
            return
        self._forget()
        for file in list(image.loaded):
            found = None
            with suppress(TailsnapError):  # a broken library must not stop the tracing of the rest
                found = await self._services.planner.recognise(image.files, file)
            if found:
                await self._load(found)
                if await self._has_flag(found):
                    self._settled = file
                    return
                if execs == self._execs and file in image.loaded:
                    self._begin(file, found)
                return

    async def _load(self, found: Interpreter) -> None:
        """Ahead of the exec, where the program has yet to start."""
        if found.program:
            with suppress(BpfError, KeyError, OSError):  # `_begin` tells of it
                load = partial(self._services.programs.interpreters.load, found.program)
                await self._services.thread.run(load)

    async def _has_flag(self, found: Interpreter) -> bool:
        """A process may overwrite its arguments, but then its list of JIT symbols still tells."""
        pid, files = self._image.pid, self._image.files

        def look() -> bool:
            given = "".join(procfs.read(pid, name, 1 << 20) for name in ("cmdline", "environ"))
            if (symbols := files.perf_map(pid)) is not None:
                os.close(symbols)
            return symbols is not None or any(flag in given for flag in found.flags)

        if found.flags and not self._image.awaits_exec:
            with suppress(MountHangingError):
                return await file_threads.run(("flags", pid), look, "/proc")
        return False

    def _begin(self, file: MappedFile, found: Interpreter) -> None:
        image, table = self._image, self._services.programs.interpreters
        regions = (each for each in reversed(image.files.regions) if each.inode)
        region = next((each for each in regions if image.files.file_of(each) is file), None)
        if not region:
            return
        self._settled = file
        if not found.program:
            self._refuse(found, "no_flag" if found.flags else "unsupported", found.refusal)
            return
        bias = (region.start - region.offset - found.text_shift) % 2**64
        try:
            table.load(found.program)
            table.add(image.pid, found.program, bias, found.words[:INTERPRETER_WORDS])
        except (BpfError, KeyError, OSError) as error:
            self._refuse(found, "failed", f"the kernel cannot walk its stacks: {error}")
            return
        loaded = LoadedInterpreter(image.pid, found, bias)
        image.files.use_interpreter(LiveInterpreter(loaded, partial(table.note, image.pid)))

    def _refuse(self, found: Interpreter, reason: str, why: str) -> None:
        runtime, planner = printable(found.runtime, 32), self._services.planner
        self._services.metrics.add(catalogue.NATIVE_ONLY_PROCESSES, runtime=runtime, reason=reason)
        if planner.is_news(why):
            log.warning("process %d has native frames only: %s", self._image.pid, printable(why))

    def _forget(self) -> None:
        if self._settled:
            self._services.programs.interpreters.remove(self._image.pid)
        self._settled = None

    def clear(self) -> None:
        """At an exec, and at the end."""
        self._execs += 1
        self._forget()
