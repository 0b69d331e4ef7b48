"""One version of an ELF file, open once for all the processes that map it."""

import os
import threading
from dataclasses import dataclass
from functools import partial
from typing import ClassVar, NamedTuple, Self

from ..binaries import file_threads


class FileKey(NamedTuple):
    device: int
    inode: int
    size: int
    modified: int
    changed: int  # no writer can set it back, but a rename or a chmod moves it too

    @classmethod
    def of(cls, fd: int) -> Self:
        status = os.fstat(fd)
        times = status.st_mtime_ns, status.st_ctime_ns
        return cls(status.st_dev, status.st_ino, status.st_size, *times)

    @property
    def identity(self) -> tuple[int, int]:
        return self.device, self.inode


@dataclass(eq=False)
class MappedFile:
    """`share` and `check` touch the file system, so they belong in `file_threads`."""

    key: FileKey
    fd: int
    queue: object  # in `file_threads`
    users: int = 0
    leased: bool = False  # so nobody has opened it for writing
    outdated: bool = False  # the descriptor may lead to other content than this version's

    _latest: ClassVar[dict[tuple[int, int], "MappedFile"]] = {}
    _lock: ClassVar[threading.Lock] = threading.Lock()

    @classmethod
    def share(cls, fd: int, queue: object) -> "MappedFile":
        """Takes over `fd`."""
        try:
            key = FileKey.of(fd)
        except OSError:
            os.close(fd)
            raise
        with cls._lock:
            file = cls._latest.get(key.identity)
            if not file or not file._still_is(key):
                file = cls._latest[key.identity] = cls(key, fd, queue)
            file.users += 1
        if file.fd != fd:
            os.close(fd)
        return file

    def check(self) -> bool:
        """Whether the file still holds this version."""
        return self._still_is(FileKey.of(self.fd))

    def seems_unwritten(self) -> bool:
        """Enough for names, though not for probes. It stays true of a file that is deleted."""
        return not self.outdated and FileKey.of(self.fd)[:-1] == self.key[:-1]

    def _still_is(self, key: FileKey) -> bool:
        if key[:-1] != self.key[:-1] or (key.changed != self.key.changed and not self.leased):
            self.outdated = True
        return not self.outdated

    def retain(self) -> Self:
        with self._lock:
            self.users += 1
        return self

    def release(self) -> None:
        with self._lock:
            self.users -= 1
            if self.users:
                return
            if self._latest.get(self.key.identity) is self:
                del self._latest[self.key.identity]
        file_threads.submit(self.queue, partial(os.close, self.fd))
