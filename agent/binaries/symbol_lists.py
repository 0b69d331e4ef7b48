"""Symbols that come as text, such as the kernel's."""

import os
import re
from bisect import bisect_right
from dataclasses import dataclass

from ...exporters.text import printable
from ..model.call_events import Frame
from . import names

MAX_BYTES = 64 << 20
_LOOK_BACK = 64
_MAX_KERNEL_FUNCTION = 1 << 20


@dataclass(frozen=True, slots=True)
class ListedSymbol:
    frame: Frame
    start: int
    end: int


class KernelSymbols:
    def __init__(self, fd: int | None) -> None:
        # Addresses have a fixed width, so the lines sort by them. Hidden ones are all zeros.
        self._lines = sorted(re.findall(rb"^f[0-9a-f]{15} [tTwW] \S+", read_list(fd), re.MULTILINE))

    def find(self, address: int) -> ListedSymbol | None:
        after = bisect_right(self._lines, b"%016x~" % address)
        if not after:
            return None
        start = int(self._lines[after - 1][:16], 16)
        end = int(self._lines[after][:16], 16) if after < len(self._lines) else start + 4096
        if address >= min(end, start + _MAX_KERNEL_FUNCTION):
            return None
        name = printable(self._lines[after - 1][19:])
        return ListedSymbol(Frame(names.origin(name)), start, end)

    def has(self, name: str, address: int) -> bool:
        after = bisect_right(self._lines, b"%016x~" % address)
        nearby = self._lines[max(0, after - _LOOK_BACK) : after]
        return any(
            line[19:] == os.fsencode(name) and int(line[:16], 16) == address for line in nearby
        )


def read_list(fd: int | None) -> bytes:
    """Closes `fd`. Of a file over the limit it gives the end, where the newest symbols are."""
    if fd is None:
        return b""
    try:
        with open(fd, "rb") as file:
            skipped = max(0, os.fstat(fd).st_size - MAX_BYTES)
            file.seek(skipped)
            text = file.read(MAX_BYTES)
    except OSError:
        return b""
    return text.partition(b"\n")[2] if skipped else text
