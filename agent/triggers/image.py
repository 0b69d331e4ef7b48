"""The program that a process is running, and the files that it has loaded."""

import os
import select
import time
from collections.abc import Collection, Iterable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Self

from ...exporters.text import printable
from ..binaries import file_threads
from ..binaries.file_threads import MountHangingError
from ..errors import TailsnapError
from ..model.snapshot import Region
from ..targets import loader, procfs
from ..targets.loaded import Loaded
from ..targets.mapped_file import MappedFile
from ..targets.regions import ProcessFiles, read_regions
from .patched_code import patched_offset


class Image:
    """`about_to_run` lists the executable and libraries of a process that has yet to exec them.

    `refresh` brings `loaded` up to date. Raises OSError when the process is gone.
    """

    def __init__(self, pid: int, about_to_run: Sequence[str] = ()) -> None:
        self.pid = pid
        self.since = time.monotonic_ns()
        self.awaits_exec = bool(about_to_run)
        self.leaders = 1  # an exec by another thread makes that one the main thread
        self.has_leader = True
        self.unreadable = ""  # the executable, when it is closed to us
        self.loaded: dict[MappedFile, None] = {}  # the program first
        self.hanging: dict[Region, None] = {}  # those whose files could not be opened in time
        self._about_to_run = about_to_run
        self._expected: dict[MappedFile, None] = {}  # of those, the files not yet seen mapped
        self._named: dict[str, MappedFile] = {}  # by a trigger's path
        self.pidfd = os.pidfd_open(pid)
        try:
            self.files = ProcessFiles(pid)
        except OSError:
            os.close(self.pidfd)
            raise
        self._mapped = Loaded(pid, self.files)
        self.reread()

    def reread(self, time: int = 0) -> None:
        if not self.awaits_exec:
            with suppress(OSError):
                for region in read_regions(self.pid, time):
                    self.add(region)

    def add(self, region: Region) -> bool:
        """Whether it is of a file."""
        region = self.files.add(region)
        if region.inode:
            self._mapped.add(region)
        return bool(region.inode)

    def note_exit(self, tid: int) -> None:
        self.has_leader &= tid != self.pid

    def note_exec(self) -> None:
        self.leaders += not self.has_leader
        self.has_leader = True
        self._mapped.regions.clear()
        if not self.awaits_exec:
            self._expected, self.unreadable = {}, ""
        self.awaits_exec = False

    async def refresh(self) -> None:
        """Learns which files have been mapped, unmapped or changed. Calls must not overlap."""
        paths, self._about_to_run = self._about_to_run, ()
        for path in paths:
            with suppress(MountHangingError):  # it is told of when the process maps the file
                if file := await self.files.hold_path(path):
                    self._expected[file] = None
        program = await self._settle() if not self.awaits_exec else None
        mapped = self._mapped.files()
        expected = [file for file in self._expected if not file.outdated]
        files = dict.fromkeys((*expected, *mapped))
        self._expected = dict.fromkeys(() if set(expected) <= set(mapped) else expected)
        if program and not expected:
            name = printable(program)
            files = dict.fromkeys(sorted(files, key=lambda file: self.path_of(file) != name))
            self.unreadable = "" if name in map(self.path_of, files) else program
        self.loaded = files

    async def _settle(self) -> str | None:
        """Returns the program's path."""
        known, present, program = list(self._mapped.regions), None, None

        def read() -> tuple[str | None, list[Region]]:
            return loader.program(self.pid), read_regions(self.pid)

        with suppress(OSError, MountHangingError):  # a fault on such a mount can lock the maps
            program, present = await file_threads.run(("maps", self.pid), read, "/proc")
        for region in known:
            await self.files.opens(region)
        if present:
            self._mapped.settle(known, present)
        self.hanging = {}
        for region in list(self._mapped.regions):
            file, latest = self.files.file_of(region), region
            is_due = file.outdated if file else not self.files.is_tried(region)
            answers = not file_threads.is_hanging(region.device)
            if is_due and answers and region in self._mapped.regions:
                latest = self.files.add(replace(region, time=time.monotonic_ns()))
                self._mapped.add(latest)
            if not await self.files.opens(latest):
                self.hanging[latest] = None
        return program

    def holds(self, file: MappedFile) -> bool:
        """Whether probes may stay in it."""
        wanted = file in self.loaded or file in self._named.values() or self._mapped.lingers(file)
        return wanted and not file.outdated

    def has_news_of(self, probed: Iterable[MappedFile]) -> bool:
        """Whether `refresh` would find what no event tells of."""
        return any(not file_threads.is_hanging(region.device) for region in self.hanging) or any(
            file.outdated or self._mapped.may_have_left(file) for file in probed
        )

    def release_unused(self, probed: Iterable[MappedFile]) -> None:
        self.files.keep_only({*probed, *self._mapped.files(), *self.loaded, *self._named.values()})

    def path_of(self, file: MappedFile) -> str:
        return self.files.paths.get(file, "a file")

    async def check_code(self, file: MappedFile, offsets: Collection[int]) -> None:
        """Raises where the process has other code than its file. The kernel runs the file's."""
        path = self.path_of(file)
        regions = [each for each in self._mapped.regions if self.files.file_of(each) is file]
        compare = partial(patched_offset, self.pid, file, regions, offsets)
        if regions and (offset := await file_threads.run(file.queue, compare, path)):
            cause = f"process {self.pid} has other code than {path} at file offset {offset:#x}"
            raise TailsnapError(cause, "It was patched in memory.", reason="code_differs")

    def is_alive(self) -> bool:
        poller = select.poll()
        poller.register(self.pidfd, select.POLLIN)
        return not poller.poll(0)

    def is_running(self) -> bool:
        """Unlike `is_alive`, false while the process is exiting."""
        return procfs.executable(self.pid) is not None and self.is_alive()

    async def hold_named(self, name: str, path: str) -> MappedFile | None:
        """The file that a trigger names by its path, which the process may never have loaded."""
        if file := await self.files.hold_path(path):
            self._named[name] = file
        else:
            self._named.pop(name, None)
        return file

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        os.close(self.pidfd)
        self.files.release()
