"""A page's file: opened at the start, so that a bad path fails early, and written at the end."""

import contextlib
import os
import stat
import threading
from pathlib import Path
from typing import Self

from ..delivery import DELIVERED, Job
from ..envelope import unpack
from ..errors import SettingsError
from ..model import Trace
from ..report.groups import CauseTally
from ..trace_file import open_output, write_all
from .data import PageData
from .render import render


class PageFile:
    """After a failure, the old contents stay unless `keep_partial` and a trace has come."""

    def __init__(self, path: Path, keep_partial: bool = False) -> None:
        self._path = path
        self._keep_partial = keep_partial
        self._tally = CauseTally()
        self._data = PageData()
        self._lock = threading.Lock()

    def __enter__(self) -> Self:
        self._created = not os.path.lexists(self._path)
        self._fd = open_output(self._path)
        return self

    def __exit__(self, failure: object, *_: object) -> None:
        try:
            with self._lock:
                triggers = self._tally.groups()
                if failure is None or (self._keep_partial and triggers):
                    self._write(render(triggers, self._data).encode())
                elif self._created:
                    with contextlib.suppress(OSError):
                        self._path.unlink()
        finally:
            os.close(self._fd)

    @property
    def identity(self) -> tuple[int, int]:
        status = os.fstat(self._fd)
        return status.st_dev, status.st_ino

    def add(self, trace: Trace, trace_id: str) -> None:
        """The trace's text must be safe to show."""
        with self._lock:
            self._data.add(trace, self._tally.add(trace, trace_id))

    def deliver(self, job: Job) -> None:
        envelope = unpack(job.payload)
        self.add(envelope.trace, envelope.trace_id.hex())
        job.finish(DELIVERED)

    def _write(self, page: bytes) -> None:
        try:
            if stat.S_ISREG(os.fstat(self._fd).st_mode):
                os.ftruncate(self._fd, 0)
            write_all(self._fd, page)
        except OSError as error:
            raise SettingsError(
                f"cannot write the page {self._path}: {error.strerror}",
                "Choose a disk with room. `tailsnap report` makes a page of a saved .jsonl.",
            ) from None
