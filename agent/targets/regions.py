"""A live process's executable mappings, and the files behind them."""

import logging
import os
import threading
import time
from collections.abc import Callable, Collection, Sequence
from concurrent.futures import Future
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Self

from ...exporters.text import printable
from ..binaries import file_threads, fuse
from ..binaries.file_threads import MountHangingError
from ..binaries.local_files import LocalFiles
from ..model.interpreter import Query
from ..model.snapshot import Region
from .mapped_file import MappedFile as MappedFile
from .memory import LiveInterpreter

log = logging.getLogger(__name__)

MAX_REGIONS = 8192
MAX_FILES = 1024
_PATH_MAX = 4096
# Files that are unmapped still name the frames of calls that wait to be decoded.
_KEPT_FILES = 32
_KEPT_SECONDS = 10


def read_regions(pid: int, time: int = 0) -> list[Region]:
    """Raises OSError when the process is gone."""
    regions = []
    for line in Path(f"/proc/{pid}/maps").read_bytes().split(b"\n")[:-1]:
        addresses, permissions, offset, device, inode, *name = line.split(maxsplit=5)
        if b"x" in permissions and name != [b"[vsyscall]"]:
            start, end = (int(part, 16) for part in addresses.split(b"-"))
            major, minor = (int(part, 16) for part in device.split(b":"))
            path = os.fsdecode(name[0]).removesuffix(" (deleted)") if name else "//anon"
            file = (os.makedev(major, minor), int(inode))
            regions.append(Region(pid, start, end, int(offset, 16), path, time, *file))
    return regions


class ProcessFiles:
    """`Files` for one process. They stay readable after its exit, until the last `release`.

    The methods of `Files` wait, though not for ever, so they are not for the event loop.
    """

    def __init__(self, pid: int) -> None:
        self.regions: list[Region] = []
        # Every ELF file that is held, under its name here. It is replaced, never changed.
        self.paths: dict[MappedFile, str] = {}
        self.interpreter: LiveInterpreter | None = None  # the latest
        self._pid = pid
        self._local = LocalFiles.of_process(pid)
        self._behind: dict[Region, Future[MappedFile | None]] = {}
        self._unused: dict[MappedFile, float] = {}  # since when, oldest first
        self._lock = threading.Lock()
        self._users = 1
        self._is_full = False

    def add(self, region: Region) -> Region:
        """Starts to open its file. Returns the region as it is kept."""
        if len(self.regions) >= MAX_REGIONS:
            self._prune()
        kept = replace(region, path=printable(region.path, _PATH_MAX))
        self.regions.append(kept)
        if region.inode and not file_threads.is_hanging(region.device):
            opening = self._opener(lambda: self._open_mapped(region), kept.path, region.device)
            self._behind[kept] = file_threads.submit(region.device, opening)
        return kept

    async def opens(self, region: Region) -> bool:
        """Waits for its file. False when the mount hangs, or did when the region was added."""
        opening = self._behind.get(region)
        return opening is not None and await file_threads.finishes(region.device, opening)

    def is_tried(self, region: Region) -> bool:
        return region in self._behind

    def _prune(self) -> None:
        """A JIT maps code without end. Keep files over anonymous memory, and new over old."""
        latest = {(region.start, region.end): region for region in self.regions}
        ranked = sorted(latest.values(), key=lambda region: (bool(region.inode), region.time))
        self.regions = sorted(ranked[-MAX_REGIONS // 2 :], key=lambda region: region.time)
        self._behind = {each: self._behind[each] for each in self.regions if each in self._behind}

    def _open_mapped(self, region: Region) -> int | None:
        fuse.await_mapping(self._pid, region.device, region.start, region.end)
        return self._local.mapped(region)

    def _open_path(self, path: str) -> int | None:
        fuse.await_path(self._pid, path)
        return self._local.debug_file(path)

    def _opener(
        self, open_file: Callable[[], int | None], path: str, queue: object
    ) -> Callable[[], MappedFile | None]:
        """The result must be called, once."""

        def hold() -> MappedFile | None:
            with self, suppress(OSError):
                fd = open_file()
                return None if fd is None else self._hold(MappedFile.share(fd, queue), path)
            return None

        self.retain()
        return hold

    def _hold(self, file: MappedFile, path: str) -> MappedFile | None:
        with self._lock:
            self._unused.pop(file, None)
            if file not in self.paths and len(self.paths) < MAX_FILES:
                self.paths = self.paths | {file: path}
                return file
        file.release()
        if file not in self.paths and not self._is_full:
            self._is_full = True
            log.warning("process %d maps over %d files: ignoring %s", self._pid, MAX_FILES, path)
        return file if file in self.paths else None

    async def hold_path(self, path: str) -> MappedFile | None:
        """An ELF file under the process's root, mapped or not. Raises MountHangingError."""
        queue, name = self._local.queue_for(path), printable(path, _PATH_MAX)
        if not file_threads.is_hanging(queue):
            hold = self._opener(lambda: self._open_path(path), name, queue)
            if await file_threads.finishes(queue, opening := file_threads.submit(queue, hold)):
                return opening.result()
        raise MountHangingError(name)

    def keep_only(self, used: Collection[MappedFile]) -> None:
        """Lets go of the other files, all but the latest."""
        now = time.monotonic()
        with self._lock:
            unused = self._unused | {f: now for f in self.paths if f not in self._unused}
            self._unused = {file: since for file, since in unused.items() if file not in used}
            gone = {
                file
                for rank, (file, since) in enumerate(reversed(self._unused.items()))
                if rank >= (_KEPT_FILES if now - since > _KEPT_SECONDS else MAX_FILES // 4)
            }
            self.paths = {file: path for file, path in self.paths.items() if file not in gone}
            for file in gone:
                del self._unused[file]
        for file in gone:
            file.release()

    def file_of(self, region: Region) -> MappedFile | None:
        opening = self._behind.get(region)
        file = opening.result() if opening and opening.done() else None
        return file if file in self.paths else None

    def region_at(self, address: int) -> Region | None:
        return next((r for r in reversed(self.regions) if r.start <= address < r.end), None)

    def mapped(self, region: Region) -> int | None:
        if region.pid != self._pid:  # a fork's, which held a lock: it may use the files held here
            file = region.device, region.inode, region.path
            same = (own for own in self.regions[::-1] if (own.device, own.inode, own.path) == file)
            region = next(same, region)
        if region not in self._behind:
            return self._local.mapped(region) if region.path == "[vdso]" else None

        def duplicate() -> int | None:  # in the same queue as the opening, so after it
            with self._lock:
                if not (file := self.file_of(region)):
                    return None
                file.retain()
            try:
                if file.seems_unwritten():
                    return os.dup(file.fd)
            finally:
                file.release()
            # Other content would give false names, unless it is what the process maps.
            link = f"/proc/{self._pid}/map_files/{region.start:x}-{region.end:x}"
            is_mapped = self.region_at(region.start) == region and os.path.lexists(link)
            return self._local.mapped(region) if is_mapped else None

        return self._patiently(region.device, duplicate, region.path)

    def _patiently(
        self, queue: object, open_file: Callable[[], int | None], path: str
    ) -> int | None:
        def job() -> int | None:
            with self._lock:
                if not self._users:
                    return None
                self._users += 1
            with self:
                return open_file()

        try:
            return file_threads.call(queue, job, printable(path), _close)
        except MountHangingError as error:
            log.warning("%s, so it gives no names", error.cause)
        except OSError:
            pass
        return None

    def debug_file(self, path: str) -> int | None:
        queue = self._local.queue_for(path)
        return self._patiently(queue, lambda: self._open_path(path), path)

    def debuginfod(self, build_id: str) -> int | None:
        return self._local.debuginfod(build_id)

    def perf_map(self, pid: int) -> int | None:
        path = f"/tmp/perf-{self._pid}.map"
        queue = self._local.queue_for(path)
        return self._patiently(queue, lambda: self._local.perf_map(self._pid), path)

    def kernel_symbols(self) -> int | None:
        return self._local.kernel_symbols()

    def use_interpreter(self, interpreter: LiveInterpreter) -> None:
        earlier, self.interpreter = self.interpreter, interpreter
        if earlier:
            earlier.close()

    def answers(self, queries: Sequence[Query]) -> list[bytes]:
        return (self.interpreter or self._local).answers(queries)

    def retain(self) -> Self:
        with self._lock:
            self._users += 1
        return self

    def release(self) -> None:
        with self._lock:
            self._users -= 1
            if self._users:
                return
        self._local.close()
        if self.interpreter:
            self.interpreter.close()
        for file in self.paths:
            file.release()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.release()


def _close(fd: int | None) -> None:
    if fd is not None:
        os.close(fd)
