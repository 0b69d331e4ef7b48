"""Makes whoever would overwrite a probed file wait until its probes are gone.

A uprobe belongs to an inode and an offset. The kernel puts it into every later mapping, before
anything can tell us of the mapping, and whatever the file holds by then. A read lease is the one
notice that comes before the write: the writer's `open` sleeps until the lease is given up.
"""

import asyncio
import errno
import fcntl
import logging
import os
import signal
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Self

from ..binaries import file_threads
from ..binaries.local_files import file_system_type
from ..errors import TailsnapError
from ..targets.mapped_file import MappedFile

log = logging.getLogger(__name__)

BEING_WRITTEN = "file_being_written"
CHANGED = "file_changed"
_SIGNAL = signal.SIGURG  # which, unlike SIGIO, does nothing once its handler is gone
# NFS and SMB answer EAGAIN, as if to say there is a writer, when the server grants no lease.
_NETWORK_FILE_SYSTEMS = {0x6969, 0xFF534D42, 0xFE534D42}


@dataclass(eq=False, slots=True)
class _Lease:
    users: int = 0
    evictions: list[Callable[[], None]] = field(default_factory=list)
    lock: asyncio.Lock = field(default_factory=asyncio.Lock)
    ended: asyncio.Event = field(default_factory=asyncio.Event)


class Leases:
    """For the event loop's thread. A file that cannot be leased is checked and counted alike."""

    def __init__(self) -> None:
        self._leases: dict[MappedFile, _Lease] = {}
        self._warned: set[int | None] = set()
        self._loop = asyncio.get_running_loop()
        self._loop.add_signal_handler(_SIGNAL, self.evict_outdated)

    async def take(self, file: MappedFile, path: str, evict: Callable[[], None]) -> None:
        """Unless it raises, the file holds what was planned for. Then `give_back` must follow.

        `evict` is called when the file is outdated, and must lead to that promptly.
        """
        # The kernel keeps the instruction under a probe until its last user in any process goes.
        self.evict_outdated()
        for other, earlier in list(self._leases.items()):
            if other.outdated and other.key.identity == file.key.identity and other is not file:
                await earlier.ended.wait()
        if file not in self._leases:
            self._leases[file.retain()] = _Lease()
        lease = self._leases[file]
        lease.users += 1
        lease.evictions.append(evict)
        try:
            async with lease.lock:
                await self._secure(file, path)
        except BaseException:
            self.give_back(file, evict)
            raise

    async def _secure(self, file: MappedFile, path: str) -> None:
        def secure() -> bool:
            # Reading brings up a mount that hangs, before the probes' thread can meet it.
            os.pread(file.fd, 1, 0)
            is_new = not file.leased and not file.outdated and self._lease(file, path)
            is_same = file.check()
            file.leased |= is_new
            return is_same

        def unlock(_: bool) -> None:
            if file not in self._leases:
                _unlock(file)

        try:
            is_same = await file_threads.run(file.queue, secure, path, unlock)
        except OSError as error:
            cause = f"cannot read {path}: {error.strerror}"
            raise TailsnapError(cause, reason="no_access") from None
        self.evict_outdated()
        if not is_same or file.outdated:
            raise changed(path)

    def _lease(self, file: MappedFile, path: str) -> bool:
        try:
            if file_system_type(file.fd) in _NETWORK_FILE_SYSTEMS:
                raise OSError(errno.EINVAL, "it is on a network file system")
            fcntl.fcntl(file.fd, fcntl.F_SETOWN, os.getpid())  # or it is this passing thread
            fcntl.fcntl(file.fd, fcntl.F_SETSIG, _SIGNAL)
            fcntl.fcntl(file.fd, fcntl.F_SETLEASE, fcntl.F_RDLCK)
        except BlockingIOError:
            cause = f"{path} is open for writing"
            next_step = "The trigger attaches when it is closed."
            raise TailsnapError(cause, next_step, reason=BEING_WRITTEN) from None
        except OSError as error:
            if error.errno not in self._warned:
                self._warned.add(error.errno)
                why = "Tailsnap lacks CAP_LEASE" if error.errno == errno.EACCES else error.strerror
                log.warning("cannot lease %s (%s): do not overwrite it in place", path, why)
            return False
        return True

    def evict_outdated(self) -> None:
        for file, lease in list(self._leases.items()):
            if file.leased and fcntl.fcntl(file.fd, fcntl.F_GETLEASE) != fcntl.F_RDLCK:
                file.outdated = True
            if file.outdated:
                for evict in list(lease.evictions):
                    evict()

    def give_back(self, file: MappedFile, evict: Callable[[], None]) -> None:
        """Once the probes are closed."""
        if lease := self._leases.get(file):
            lease.evictions.remove(evict)
            lease.users -= 1
            if not lease.users:
                self._end(file)

    def _end(self, file: MappedFile) -> None:
        _unlock(file)
        self._leases.pop(file).ended.set()
        file.release()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._loop.remove_signal_handler(_SIGNAL)
        for file in list(self._leases):
            self._end(file)


def _unlock(file: MappedFile) -> None:
    file.leased = False
    with suppress(OSError):  # there may be none
        fcntl.fcntl(file.fd, fcntl.F_SETLEASE, fcntl.F_UNLCK)


def changed(path: str) -> TailsnapError:
    return TailsnapError(f"{path} changed while it was being probed", "Try again.", reason=CHANGED)
