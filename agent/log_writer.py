"""Writes the log from a thread of its own, so that a stalled reader holds up nothing else."""

import logging
import os
import sys
import threading
import time
from collections import deque

from ..exporters.metrics import DROPPED_LOG_LINES, Metrics
from ..exporters.trace_file import write_all
from .descriptors import shortage_behind

QUEUE_BYTES = 256 << 10
_PATIENCE = 2.0  # at exit, how long one line may take
_FLUSH_LIMIT = 5.0


class LogWriter(logging.Handler):
    """Drops and counts the lines that the reader has no room for.

    O_NONBLOCK would be simpler, but the traced program shares the descriptor and its flags.
    """

    def __init__(self, fd: int, formatter: logging.Formatter | None) -> None:
        super().__init__()
        self.setFormatter(formatter)
        self.dropped = 0
        self._fd = fd
        self._changed = threading.Condition()
        self._lines: deque[bytes] = deque()  # the first is being written
        self._size = 0
        self._untold = 0  # dropped since the last line that said how many
        self._progress = 0.0
        threading.Thread(target=self._run, name="log", daemon=True).start()

    def emit(self, record: logging.LogRecord) -> None:
        try:
            line = self._line(_with_true_cause(record))
        except Exception as error:  # logging's own report of this would go to the stalled stream
            line = self._warning(f"internal error: cannot log {record.msg!r}: {error!r}")
        with self._changed:
            # Until the backlog is gone, so that one count stands where the lines are missing.
            if self._untold or self._size >= QUEUE_BYTES:
                self.dropped += 1
                self._untold += 1
            else:
                self._queue(line)

    def flush(self) -> None:
        """Waits only while the reader keeps reading. `logging` calls this at exit."""
        limit = time.monotonic() + _FLUSH_LIMIT
        with self._changed:
            while self._lines:
                if (left := min(self._progress + _PATIENCE, limit) - time.monotonic()) <= 0:
                    return
                self._changed.wait(left)

    def _line(self, record: logging.LogRecord) -> bytes:
        return f"{self.format(record)}\n".encode(errors="backslashreplace")

    def _warning(self, message: str) -> bytes:
        return self._line(logging.LogRecord(__name__, logging.WARNING, "", 0, message, (), None))

    def _queue(self, line: bytes) -> None:
        if not self._lines:
            self._progress = time.monotonic()
        self._lines.append(line)
        self._size += len(line)
        self._changed.notify_all()

    def _run(self) -> None:
        while True:
            with self._changed:
                self._changed.wait_for(lambda: self._lines)
                line = self._lines[0]
            failed = False
            try:
                write_all(self._fd, line)
            except OSError:  # the reader has gone, or the disk is full
                failed = True
            with self._changed:
                self.dropped += failed
                self._size -= len(self._lines.popleft())
                self._progress = time.monotonic()
                if self._untold and not self._lines:
                    count, self._untold = self._untold, 0
                    lines = "1 log line" if count == 1 else f"{count:,} log lines"
                    self._queue(self._warning(f"dropped {lines}: standard error was not read"))
                self._changed.notify_all()


def _with_true_cause(record: logging.LogRecord) -> logging.LogRecord:
    """Whoever caught an error seldom knows that a lack of descriptors was behind it."""
    if isinstance(record.args, tuple):
        record.args = tuple(
            (shortage_behind(each) or each) if isinstance(each, Exception) else each
            for each in record.args
        )
    return record


def log_in_background(formatter: logging.Formatter | None = None) -> None:
    """Takes over from the present handler, and keeps its format unless given another."""
    root = logging.getLogger()
    formatter = formatter or next((handler.formatter for handler in root.handlers), None)
    fd = sys.stderr.fileno() if sys.stderr else os.open(os.devnull, os.O_WRONLY)
    logging.basicConfig(handlers=[LogWriter(fd, formatter)], force=True)
    # Python itself would write these three to standard error, and wait.
    logging.captureWarnings(True)
    sys.unraisablehook = threading.excepthook = _log_uncaught


def _log_uncaught(event: "sys.UnraisableHookArgs | threading.ExceptHookArgs") -> None:
    logging.getLogger(__name__).error(
        "internal error: %r", event.exc_value, exc_info=event.exc_value
    )


def flush_log() -> None:
    for handler in logging.getLogger().handlers:
        handler.flush()


def publish_dropped_lines(metrics: Metrics) -> None:
    writers = [each for each in logging.getLogger().handlers if isinstance(each, LogWriter)]
    metrics.before_collect(
        lambda: metrics.set(DROPPED_LOG_LINES, sum(writer.dropped for writer in writers))
    )
