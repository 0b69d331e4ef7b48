"""Prints each trace as a waterfall."""

import io
from typing import TextIO

from ..delivery import DELIVERED, FAILED, Job
from ..envelope import unpack
from ..trace_file import write_all, write_failure
from ..trouble import Trouble
from .screen import Screen
from .waterfall import draw


class Terminal:
    def __init__(
        self, stream: TextIO | None, show_ids: bool, trouble: Trouble, all_frames: bool = False
    ) -> None:
        self._stream = stream  # None when it was closed before Python started
        self._show_ids = show_ids
        self._trouble = trouble
        self._all_frames = all_frames

    def deliver(self, job: Job) -> None:
        try:
            if self._stream:
                self._print(self._stream, job)
        except BrokenPipeError:
            self._stream = None  # a reader such as `head` has seen all that it wanted
        except OSError as error:
            self._trouble.report(write_failure(error), f"cannot print a trace: {error.strerror}")
            job.finish(FAILED)
        job.finish(DELIVERED)

    def _print(self, stream: TextIO, job: Job) -> None:
        envelope = unpack(job.payload)
        trace_id = envelope.trace_id.hex() if self._show_ids else ""
        # The screen is looked at each time, as windows change their size.
        text = draw(envelope.trace, Screen.of(stream), trace_id, self._all_frames) + "\n"
        try:
            fd = stream.fileno()
        except io.UnsupportedOperation:
            stream.write(text)
        else:
            # Not through the stream: stuck on a full pipe, this thread would hold its lock.
            write_all(fd, text.encode())
