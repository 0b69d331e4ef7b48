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
from typing import Any

from ...exporters.text import printable
from ..binaries.plan import Habits, Placement
from ..capture.regions import MappedFile
from ..config.trigger_spec import SpecKind, TriggerSpec
from ..errors import InputError, TailsnapError
from ..targets import loader, procfs
from ..triggers.attachment import Attachment
from .image import Image, names_library
from .moved_code import moved_files
from .planner import Planner

log = logging.getLogger(__name__)

START_UP_SECONDS = 10
_SOONEST_LOOK, _LATEST_LOOK = 0.02, 0.5
_FORKED_WITHOUT_EXEC = 0x40
_MAX_ARGUMENTS = 4 << 20
# A file of variables or options may hold the flag.
_NODE_FLAG = re.compile(r"use[-_]largepages(?![=\0 ]off)|--env[-_]file|config[-_]file")


class StartUp:
    """`look_again` must lead to another `holds_probes`."""

    def __init__(
        self, planner: Planner, image: Image, look_again: Callable[[], Coroutine[Any, Any, None]]
    ) -> None:
        self.habits: dict[MappedFile, Habits] = {}
        self._planner = planner
        self._image = image
        self._look_again = look_again
        self._was_launched = image.awaits_exec
        self._held_since = 0.0
        self._has_told = False
        self._timer: asyncio.TimerHandle | None = None
        self._look: asyncio.Task[None] | None = None

    async def refuse_moved(self, attachment: Attachment) -> None:
        """Raises when the code that its trigger names has been replaced with a copy."""
        image, trigger = self._image, attachment.slot.trigger
        executable = loader.program(image.pid)
        for moved in () if image.awaits_exec else moved_files(image.pid):
            for spec in (trigger.spec, *trigger.until):
                is_program = moved.path == executable
                if not _may_name(spec, moved.path, is_program=is_program):
                    continue
                if not (file := await image.files.hold_path(moved.path)):
                    continue
                if any(map(moved.has_moved, await self._placements(file, spec))):
                    error = _moved(spec, moved.path, image.pid)
                    if attachment.since:
                        log.warning("%s has lost its probes: %s", trigger.name, error.cause)
                    attachment.held = True
                    attachment.clear()
                    raise error

    async def _placements(self, file: MappedFile, spec: TriggerSpec) -> tuple[Placement, ...]:
        try:
            return (await self._planner.plan(self._image.files, file, spec)).placements
        except TailsnapError:
            return ()  # the search of all the files will say what is wrong

    async def holds_probes(self, files: Iterable[MappedFile]) -> bool:
        """`files` are those to be probed, which may not be loaded yet."""
        habits = {}
        for file in dict.fromkeys((*self._image.loaded, *files)):
            with suppress(TailsnapError):
                habits[file] = (await self._planner.runtime(self._image.files, file)).habits
        self.habits = habits
        reason = next(filter(None, (self._danger(*each) for each in habits.items())), "")
        pid, now = self._image.pid, time.monotonic()
        if reason:
            self._held_since = self._held_since or now
            # A child that is on its way to an exec is not worth a line.
            is_brief = not self._was_launched and _is_forked(pid) and now - self._held_since < 1
            if not self._has_told and not is_brief:
                self._has_told = True
                log.warning("process %d: %s", pid, reason, extra={"pid": pid})
            self._look_in(min(max(_SOONEST_LOOK, (now - self._held_since) / 4), _LATEST_LOOK))
        else:
            if self._has_told:
                news = "process %d has started up; its probes were held back for %.2f s"
                log.info(news, pid, now - self._held_since, extra={"pid": pid})
            self._held_since, self._has_told = 0, False
            if any(each.moves_code for each in habits.values()):
                self._look_in(START_UP_SECONDS)  # it may yet load a copy from its file
        return bool(reason)

    def _danger(self, file: MappedFile, habits: Habits) -> str:
        if habits.is_node and self._node_may_move(file):
            why, until = "Node does with --use-largepages", "it has started up"
        elif habits.moves_code and self._age(file) < START_UP_SECONDS:
            why, until = habits.moves_code, f"it has run for {START_UP_SECONDS} s"
        else:
            return ""
        return (
            f"probes are held back, and calls go unseen, until {until}. "
            f"{self._image.files.paths[file]} may copy code ({why}), "
            "and a copied probe would kill it."
        )

    def _node_may_move(self, file: MappedFile) -> bool:
        """Node moves its code before it starts a second thread."""
        pid = self._image.pid
        if file not in self._image.loaded:
            return True  # whatever runs it may add the flag
        if len(procfs.thread_ids(pid)) > 1 and not self._image.awaits_exec:
            return False
        # A held child has the arguments and the environment of its program among its own.
        given = (procfs.read(pid, name, _MAX_ARGUMENTS) for name in ("cmdline", "environ"))
        is_about_to_exec = not self._was_launched and _is_forked(pid)
        return is_about_to_exec or any(map(_NODE_FLAG.search, given))

    def _age(self, file: MappedFile) -> float:
        """Seconds since the process started, or since it was seen to map the file."""
        image = self._image
        if image.awaits_exec or file not in image.loaded:
            return 0
        times = (each.time for each in image.files.regions if image.files.file_of(each) is file)
        return min(_program_age(image.pid), (time.monotonic_ns() - max(times, default=0)) / 1e9)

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


def _stat(pid: int) -> list[str]:
    """From the state on, which is field 3 in proc_pid_stat(5)."""
    return procfs.read(pid, "stat").rpartition(")")[2].split()


def _is_forked(pid: int) -> bool:
    stat = _stat(pid)
    return bool(stat and int(stat[6]) & _FORKED_WITHOUT_EXEC)


def _program_age(pid: int) -> float:
    """A forked child is as far on as its parent."""
    while _is_forked(pid) and (stat := _stat(pid)):
        if procfs.executable(int(stat[1])) != procfs.executable(pid):
            break
        pid = int(stat[1])
    if not (stat := _stat(pid)):
        return 0
    return time.clock_gettime(time.CLOCK_BOOTTIME) - int(stat[19]) / os.sysconf("SC_CLK_TCK")
