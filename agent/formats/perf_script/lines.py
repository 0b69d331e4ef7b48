"""The lines of `perf script` text, however the file was compressed, encoded or saved."""

import gzip
import os
import re
import zlib
from collections.abc import Callable, Iterator
from pathlib import Path

from ...errors import InputError
from ...text_files import as_text

MAX_TEXT = 8 << 30
MAX_LINE = 64 << 10
_PROGRESS_EVERY = 1 << 20
_GZIP = b"\x1f\x8b"
# The colours of `grep --color`, and the BOM of a file that was appended to another.
_NOISE = re.compile(r"\x1b\[[\d;]*[mK]|\ufeff")


def too_large(what: str) -> InputError:
    return InputError(
        f"the text has more than {what}",
        "Print a part of the recording: perf script --time START,END or --tid TID",
        reason="too_large",
    )


def numbered_lines(
    path: Path, warnings: list[str], progress: Callable[[int], None] | None
) -> Iterator[tuple[int, str]]:
    """Each line keeps its newline, so that one which was cut short can be told."""
    number = total = reported = 0
    try:
        with path.open("rb") as file:
            if os.fstat(file.fileno()).st_size > MAX_TEXT:
                raise too_large(f"{MAX_TEXT >> 30} GB")
            stream = gzip.GzipFile(fileobj=file) if file.peek(2).startswith(_GZIP) else file
            # The kernel cuts a thread's name at 15 bytes, even within a character.
            with as_text(stream, errors="backslashreplace") as text:
                while line := text.readline(MAX_LINE + 1):
                    number, total = number + 1, total + len(line)
                    if len(line) > MAX_LINE:
                        raise InputError(
                            f"{path}, line {number}: longer than {MAX_LINE >> 10} KB",
                            "Give a perf.data, or the text that `perf script` prints.",
                            reason="too_large",
                        )
                    if total > MAX_TEXT:
                        raise too_large(f"{MAX_TEXT >> 30} GB")
                    if progress and total - reported > _PROGRESS_EVERY and file.seekable():
                        reported = total
                        progress(file.tell())
                    yield number, _NOISE.sub("", line)
    except (EOFError, zlib.error, gzip.BadGzipFile, UnicodeError):
        warnings.append(f"{path} is damaged or cut short; read {number:,} lines of it")
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}", "Check the path.") from None
