"""Tells perf.data from text, in a file or a pipe."""

import os
from contextlib import ExitStack
from pathlib import Path
from typing import BinaryIO

from ..errors import InputError
from ..formats.perf_data.reader import is_perf_data
from ..formats.perf_data.samples import scratch_file
from ..formats.perf_script.reader import read_perf_script

_MAX_PIPED = 8 << 30
_CHUNK = 1 << 20


def locate(stack: ExitStack, file: Path) -> tuple[Path, bool]:
    """A path that can be read from its start while `stack` lasts, and whether it is perf.data."""
    piped = str(file) == "-"
    try:
        if os.isatty(0) if piped else file.is_char_device() or file.is_block_device():
            what = "standard input is a terminal" if piped else f"{file} is a device"
            raise InputError(what, "Give a perf.data, or the text of `perf script`.")
        if not piped and file.is_dir():  # from `perf record --threads`
            return file, True
        with open(0 if piped else file, "rb", closefd=not piped) as source:
            if not piped and file.is_file():
                return file, is_perf_data(source.read(8))
            return _copied(source, scratch_file(stack), file)
    except OSError as error:
        raise InputError(
            f"cannot read {file}: {error.strerror}",
            "Check the path and its permissions; perf writes files for their owner alone.",
        ) from None


def _copied(source: BinaryIO, copy: BinaryIO, file: Path) -> tuple[Path, bool]:
    path = Path(f"/proc/self/fd/{copy.fileno()}")
    start = source.read(_CHUNK) + source.readline(_CHUNK)
    copy.write(start)
    copy.flush()
    if not is_perf_data(start):
        try:
            read_perf_script(path)  # refuses an endless stream of something else
        except InputError as error:
            raise InputError(error.cause.replace(str(path), str(file)), error.next_step) from None
    while chunk := source.read(_CHUNK):
        copy.write(chunk)
        if copy.tell() > _MAX_PIPED:
            raise InputError(f"{file} gave more than {_MAX_PIPED >> 30} GB", "Save it as a file.")
    copy.flush()
    return path, is_perf_data(start)
