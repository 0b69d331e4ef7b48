"""Keeps probes out of a process that may be about to copy its code.

A copy takes a probe's breakpoint along. The kernel knows of no probe at the copy, and kills the
process with SIGTRAP. Programs do this as they start, so probes wait until that is over.
"""

import asyncio
import logging
import os
import re
import time
from collections.abc import Callable, Coroutine, Iterable
from contextlib import suppress
from dataclasses import dataclass
from itertools import product
from typing import Any, TypeVar

from ...exporters.text import printable
from ..binaries import file_threads
from ..binaries.file_threads import MountHangingError
from ..config.trigger_spec import SpecKind, TriggerSpec
from ..errors import InputError, TailsnapError
from ..model.plan import Habits, Placement
from ..targets import loader, procfs
from ..targets.mapped_file import MappedFile
from ..targets.program_age import START_UP_SECONDS, is_forked, program_age
from .attachment import Attachment
from .image import Image
from .moved_code import MovedFile, moved_files
from .planner import Planner
from .search import Search, names_library

log = logging.getLogger(__name__)
T = TypeVar("T")

_SOONEST_LOOK, _LATEST_LOOK = 0.02, 0.5
_MAX_ARGUMENTS = 4 << 20
_NODE_FLAG = re.compile(r"use[-_]largepages(?![=\0 ]off)")
_NODE_FILES = re.compile(r"--env[-_]file|config[-_]file")  # which may hold the flag


@dataclass(slots=True)
class _Hold:
    since: float
    is_told: bool = False


class StartUp:
    """`look_again` must lead to another `refuse_moved` and `holds_probes`."""

    def __init__(
        self,
        planner: Planner,
        image: Image,
        look_again: Callable[[], Coroutine[Any, Any, None]],
        began: float | None = None,
    ) -> None:
        self.habits: dict[MappedFile, Habits] = {}
        self._began = began  # when the process was seen to start its program
        self._planner = planner
        self._image = image
        self._look_again = look_again
        self._was_launched = image.awaits_exec
        self._holds: dict[MappedFile, _Hold] = {}
        self._moved: list[MovedFile] = []
        self._timer: asyncio.TimerHandle | None = None
        self._look: asyncio.Task[None] | None = None

    async def refuse_moved(self, attachment: Attachment) -> None:
        """Raises when the code that its trigger names has been replaced with a copy."""
        image, trigger = self._image, attachment.definition.trigger
        if image.awaits_exec:
            return
        pid = image.pid
        try:
            program, self._moved = await self._read(lambda: (loader.program(pid), moved_files(pid)))
        except MountHangingError:
            return
        for moved, spec in product(self._moved, attachment.definition.kind.specs):
            is_program = moved.path == program
            if not _may_name(spec, moved.path, is_program=is_program):
                continue
            if any(map(moved.has_moved, await self._placements(moved, spec, is_program))):
                error = _moved(spec, moved.path, pid)
                if attachment.since:
                    log.warning("%s has lost its probes: %s", trigger.name, error.cause)
                attachment.hold(True)
                attachment.clear()
                raise error

    async def _placements(
        self, moved: MovedFile, spec: TriggerSpec, is_program: bool
    ) -> tuple[Placement, ...]:
        if not (file := await self._image.files.hold_path(moved.path)):
            return ()
        try:
            return (await self._planner.plan(self._image.files, file, spec)).placements
        except TailsnapError as error:
            if is_program and not moved.remaining and not spec.library:
                # The search of the files that have code will take the program for unreadable.
                try:
                    await Search(self._image, self._planner).find(spec)
                except TailsnapError as other:
                    raise error if other.reason == "no_access" else other from None
            return ()

    async def _read(self, read: Callable[[], T]) -> T:
        """A fault on a mount that hangs can lock a process's memory."""
        return await file_threads.run(("maps", self._image.pid), read, "/proc")

    async def holds_probes(self, files: Iterable[MappedFile]) -> bool:
        """`files` are those to be probed, which may not be loaded yet."""
        image, habits = self._image, {}
        if self._was_launched and not image.awaits_exec:
            self._began = self._began or time.monotonic()
        for file in dict.fromkeys((*image.loaded, *files)):
            with suppress(TailsnapError):
                habits[file] = (await self._planner.runtime(image.files, file)).habits
        self.habits = habits
        for file in [file for file in self._holds if not image.holds(file)]:
            del self._holds[file]
        for file, each in habits.items():
            if each.is_node and await self._node_may_move(file):
                self._hold(file, "Node does with --use-largepages", "it has started up")
            elif each.moves_code and self._age(file) < START_UP_SECONDS:
                self._hold(file, each.moves_code, f"it has run for {START_UP_SECONDS} s")
            elif (hold := self._holds.pop(file, None)) and hold.is_told:
                news = "process %d has started up; its probes were held back for %.2f s"
                log.info(news, image.pid, time.monotonic() - hold.since, extra={"pid": image.pid})
        if self._holds:
            waited = time.monotonic() - max(hold.since for hold in self._holds.values())
            self._look_in(min(max(_SOONEST_LOOK, waited / 4), _LATEST_LOOK))
        elif any(each.moves_code for each in habits.values()):
            self._look_in(START_UP_SECONDS)  # it may yet load a copy from its file
        return any(file in self._holds for file in habits)

    def _hold(self, file: MappedFile, why: str, until: str) -> None:
        pid, now = self._image.pid, time.monotonic()
        hold = self._holds.setdefault(file, _Hold(now))
        # A child that is on its way to an exec is not worth a line.
        if hold.is_told or (self._is_forked() and now - hold.since < 1):
            return
        hold.is_told = True
        if file not in self._image.loaded:
            until = f"the file is loaded and {until}"
        news = (
            "process %d: probes are held back, and calls go unseen, until %s. "
            "%s may copy code (%s), and a copied probe would kill it."
        )
        log.warning(news, pid, until, self._image.path_of(file), why, extra={"pid": pid})

    def _is_forked(self) -> bool:
        return not self._was_launched and is_forked(self._image.pid)

    async def _node_may_move(self, file: MappedFile) -> bool:
        """Node moves its code before it starts a thread, but a preloaded library may start one."""
        image, pid = self._image, self._image.pid
        if any(printable(each.path) == image.path_of(file) for each in self._moved):
            return False
        is_alone = image.awaits_exec or len(procfs.thread_ids(pid)) == 1
        if file not in image.loaded or (is_alone and self._is_forked()):
            return True  # whatever runs it may add the flag
        if not is_alone and self._age(file) >= START_UP_SECONDS:
            return False
        # A held child has the arguments and the environment of its program among its own.
        given = await self._read(
            lambda: "".join(procfs.read(pid, n, _MAX_ARGUMENTS) for n in ("cmdline", "environ"))
        )
        return bool(_NODE_FLAG.search(given) or (is_alone and _NODE_FILES.search(given)))

    def _age(self, file: MappedFile) -> float:
        """Seconds since the program started, or since it was seen to map the file."""
        image = self._image
        if image.awaits_exec or file not in image.loaded:
            return 0
        times = [
            each.time / 1e9 for each in image.files.regions if image.files.file_of(each) is file
        ]
        if self._began and not self._is_forked():
            times.append(self._began)
        ages = [time.monotonic() - each for each in times if each]
        return min([program_age(image.pid), *ages])

    def _look_in(self, seconds: float) -> None:
        self.stop()
        self._timer = asyncio.get_running_loop().call_later(seconds, self._begin_look)

    def _begin_look(self) -> None:
        self._look = asyncio.create_task(self._look_again())

    def stop(self) -> None:
        if self._timer:
            self._timer.cancel()


def _may_name(spec: TriggerSpec, path: str, *, is_program: bool) -> bool:
    if not spec.library:
        return is_program or spec.kind is not SpecKind.ADDRESS
    return names_library(os.path.basename(spec.library), path)


def _moved(spec: TriggerSpec, path: str, pid: int) -> InputError:
    return InputError(
        f"process {pid} has replaced the code of {spec.text} in {printable(path)} with a copy, "
        "as programs do to put it on huge pages, and the kernel cannot probe a copy",
        "Start it without that (for Node, --use-largepages=off), or trigger on another file.",
        reason="code_moved",
    )
