"""Traces on disk until the receiver has them: a file for each, so a kill can tear only one."""

import contextlib
import fcntl
import logging
import os
import re
import stat
import struct
import threading
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Self

from .delivery import Job
from .envelope import Envelope, unpack
from .errors import SettingsError
from .metrics import EXPORT_QUEUE_BYTES, Metrics
from .spool_v1 import VERSION
from .trace_file import write_all, write_failure
from .trouble import Trouble

logger = logging.getLogger(__name__)

MAX_RECORD = 256 << 20
_MAGIC = b"TAILSNAP"
_HEADER = struct.Struct("<8sII")  # the magic, the version, the CRC-32 of the rest
_NAME = re.compile(r"([0-9]{16})\.(trace|partial)")
_BLOCK = 4096


class UnknownVersionError(ValueError):
    """Written by a later release, which may come back after a rollback."""


def encode_record(payload: bytes) -> bytes:
    return _HEADER.pack(_MAGIC, VERSION, zlib.crc32(payload)) + payload


def decode_record(record: bytes) -> Envelope:
    """Raises ValueError for anything but a whole record of a known version."""
    if len(record) < _HEADER.size or not record.startswith(_MAGIC):
        raise ValueError("not a spool record")
    _, version, checksum = _HEADER.unpack_from(record)
    if version != VERSION:
        raise UnknownVersionError(f"its format is version {version}, not {VERSION}")
    payload = record[_HEADER.size :]
    if zlib.crc32(payload) != checksum:
        raise ValueError("its checksum is wrong")
    return unpack(payload)


class Spool:
    def __init__(self, directory: Path, limit: int, metrics: Metrics) -> None:
        self._directory = directory
        self._limit = limit
        self._metrics = metrics
        self._lock = threading.Lock()
        self._sizes: dict[Path, int] = {}
        self._used = 0
        self._next = 0
        reasons = ("full", "disk_full", "write_failed", "corrupt")
        self.trouble = Trouble(metrics, "spool", f"the spool {directory}", *reasons)

    def __enter__(self) -> Self:
        with contextlib.ExitStack() as undo:
            try:
                self._directory.mkdir(0o700, parents=True, exist_ok=True)
                self._lock_fd = os.open(
                    self._directory / "lock", os.O_RDWR | os.O_CREAT | os.O_NOFOLLOW, 0o600
                )
                undo.callback(os.close, self._lock_fd)
                # Unlike flock's, this lock does not live on in a child that outlives a kill.
                fcntl.lockf(self._lock_fd, fcntl.LOCK_EX | fcntl.LOCK_NB)
                self._scan()
            except BlockingIOError:
                raise SettingsError(
                    f"another Tailsnap is using the spool {self._directory}",
                    "Give each its own directory.",
                ) from None
            except OSError as error:
                raise SettingsError(
                    f"cannot use {self._directory} as the spool: {error.strerror}",
                    "Choose a directory that you may write to.",
                ) from None
            undo.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        for path in list(self._sizes):
            self._release(path)
        os.close(self._lock_fd)

    def recover(self) -> Iterator[Job]:
        """What earlier runs left. It has no outcome: this run has not counted those calls."""
        if self._sizes:
            logger.info("sending %d traces that an earlier run left in the spool", len(self._sizes))
        for path in list(self._sizes):
            yield Job(None, b"", lambda _: None, path)

    def keep(self, job: Job) -> Job:
        """Moves the job's trace to disk if it can. Otherwise the trace stays in memory."""
        size = _HEADER.size + len(job.payload)
        if size > MAX_RECORD or self._used + _on_disk(size) > self._limit:
            self.trouble.report("full", "it is full, so new traces wait in memory only")
            return job
        path = self._directory / f"{self._next:016}.trace"
        partial = path.with_suffix(".partial")
        self._next += 1
        try:
            # No fsync: the page cache outlives a kill, and the checksum tells of a power cut.
            fd = os.open(partial, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600)
            try:
                write_all(fd, encode_record(job.payload))
            finally:
                os.close(fd)
            partial.rename(path)
        except OSError as error:
            with contextlib.suppress(OSError):
                partial.unlink()
            message = f"{error.strerror}, so new traces wait in memory only"
            self.trouble.report(write_failure(error), message)
            return job
        self._hold(path, size)
        job.spooled, job.payload = path, b""
        return job

    def read(self, path: Path) -> Envelope | None:
        """None, once reported, when the file does not hold a trace that we can send."""
        try:
            with open(os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK), "rb") as file:
                size = os.fstat(file.fileno()).st_size
                if size > MAX_RECORD:
                    raise ValueError("it is too large")
                return decode_record(file.read(size) or b"")
        except UnknownVersionError as error:
            self.trouble.report("unknown_version", f"leaving {path.name} alone: {error}")
        except OSError as error:
            self.trouble.report("read_failed", f"cannot read {path.name}: {error.strerror}")
            if isinstance(error, FileNotFoundError):
                self._release(path)
        except ValueError as error:
            self.trouble.report("corrupt", f"dropping {path.name}: {error}")
            self.remove(path)
        return None

    def remove(self, path: Path) -> None:
        try:
            path.unlink(missing_ok=True)
        except OSError as error:
            self.trouble.report("write_failed", f"cannot remove {path.name}: {error.strerror}")
        else:
            self._release(path)

    def _scan(self) -> None:
        for path in sorted(self._directory.iterdir()):
            if not (match := _NAME.fullmatch(path.name)):
                continue
            self._next = int(match[1]) + 1
            status = path.lstat()
            if stat.S_ISREG(status.st_mode):
                # A partial file may be whole, if the kill came just before its renaming.
                self._hold(path, status.st_size)

    def _hold(self, path: Path, size: int) -> None:
        with self._lock:
            self._sizes[path] = size = _on_disk(size)
            self._used += size
        self._metrics.add(EXPORT_QUEUE_BYTES, size)

    def _release(self, path: Path) -> None:
        with self._lock:
            size = self._sizes.pop(path, 0)
            self._used -= size
        self._metrics.add(EXPORT_QUEUE_BYTES, -size)


def _on_disk(size: int) -> int:
    return -(-size // _BLOCK) * _BLOCK
