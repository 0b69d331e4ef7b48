"""An output file that holds whole traces only, and is not emptied by a run that fails."""

import contextlib
import errno
import os
import select
import stat
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Self

from .delivery import DELIVERED, FAILED, Job
from .envelope import Envelope, unpack
from .errors import SettingsError
from .trouble import Trouble

Encoder = Callable[[Envelope], Iterable[bytes]]


def encoder_for(path: Path) -> Encoder:
    suffix = path.suffix.lower()
    if suffix == ".jsonl":
        from .otlp.json_lines import encode_lines

        return encode_lines
    if suffix in (".perfetto", ".pftrace"):
        from .perfetto import PerfettoEncoder

        return PerfettoEncoder().encode
    raise SettingsError(
        f"cannot tell the format of the output {path} from its name",
        "End it in .jsonl for OTLP/JSON, .perfetto or .pftrace for Perfetto, or .html for a page.",
    )


def is_page(path: Path) -> bool:
    return path.suffix.lower() in (".html", ".htm")


def open_output(path: Path) -> int:
    try:
        return _open(path)
    except OSError as error:
        raise SettingsError(
            f"cannot write to {path}: {error.strerror}",
            "Start the pipe's reader first."
            if error.errno == errno.ENXIO
            else "Choose a file in a directory that exists and that you may write to.",
        ) from None


def _open(path: Path) -> int:
    flags = os.O_WRONLY | os.O_CREAT | os.O_APPEND | os.O_NONBLOCK | os.O_NOCTTY
    return os.open(path, flags, 0o666)


def write_failure(error: OSError) -> str:
    """The metric's reason."""
    return "disk_full" if error.errno in (errno.ENOSPC, errno.EDQUOT) else "write_failed"


def write_all(fd: int, data: bytes) -> None:
    rest = memoryview(data)
    while rest:
        try:
            rest = rest[os.write(fd, rest) :]
        except BlockingIOError:  # a pipe; the traced program may have made ours non-blocking too
            poll = select.poll()
            poll.register(fd, select.POLLOUT)
            poll.poll()


class TraceFile:
    """Unless `append`, the old contents go at the first trace, or when the run ends well."""

    def __init__(self, path: Path, append: bool, trouble: Trouble) -> None:
        self._path = path
        self._encode = encoder_for(path)
        self._append = append
        self._trouble = trouble
        self._written = False

    def __enter__(self) -> Self:
        self._created = not os.path.lexists(self._path)
        self._fd = open_output(self._path)
        return self

    def __exit__(self, failure: object, *_: object) -> None:
        with contextlib.suppress(OSError):
            if not self._written and failure is None:
                self._prepare()
            elif not self._written and self._created and not os.fstat(self._fd).st_size:
                self._path.unlink()
        # A write that is stuck must not find its descriptor's number given to another file.
        fd, self._fd = self._fd, -1
        os.close(fd)

    @property
    def identity(self) -> tuple[int, int]:
        status = os.fstat(self._fd)
        return status.st_dev, status.st_ino

    def deliver(self, job: Job) -> None:
        envelope = unpack(job.payload)
        try:
            self._follow_rotation()
            if not self._written:
                self._prepare()
            self._write(self._encode(envelope))
        except OSError as error:
            self._trouble.report(write_failure(error), f"dropping traces: {error.strerror}")
            job.finish(FAILED)
        else:
            self._trouble.over()
            job.finish(DELIVERED)

    def _follow_rotation(self) -> None:
        with contextlib.suppress(FileNotFoundError):
            status = self._path.stat()
            if (status.st_dev, status.st_ino) == self.identity:
                return
        if self._append:
            fd = _open(self._path)
            os.dup2(fd, self._fd, inheritable=False)
            os.close(fd)

    def _prepare(self) -> None:
        status = os.fstat(self._fd)
        if stat.S_ISREG(status.st_mode) and status.st_size:
            if not self._append:
                os.ftruncate(self._fd, 0)
            elif self._path.suffix.lower() == ".jsonl":
                with self._path.open("rb") as file:
                    file.seek(-1, os.SEEK_END)
                    if file.read() != b"\n":  # a kill cut it short; keep the next line whole
                        write_all(self._fd, b"\n")
        self._written = True

    def _write(self, pieces: Iterable[bytes]) -> None:
        size = os.fstat(self._fd).st_size
        try:
            for piece in pieces:
                write_all(self._fd, piece)
        except Exception:
            with contextlib.suppress(OSError):
                os.ftruncate(self._fd, size)
            raise
