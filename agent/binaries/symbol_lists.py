"""Symbols that come as text: a JIT compiler's perf map, and the kernel's list."""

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

_PERF_MAP_LINE = re.compile(
    rb"^(?:\xef\xbb\xbf)?(?:0x)?([0-9a-f]{1,16}) +(?:0x)?([0-9a-f]{1,8}) +([^\r\n]+)\r?\n",
    re.MULTILINE | re.IGNORECASE,
)
# V8 marks each tier of a function differently: `JS:~parse /app/a.js:3:15`, then `JS:*parse ...`.
_JAVASCRIPT = re.compile(
    r"(?:JS|LazyCompile|Function|Script|Eval):[~^+*]?'?(.*?) ?(\S*):(\d{1,9}):\d+"
)


@dataclass(frozen=True, slots=True)
class Listed:
    frame: Frame
    start: int
    end: int


class PerfMap:
    def __init__(self, fd: int | None) -> None:
        self._text = _read(fd)
        # A JIT reuses memory, so among the entries that cover an address the last one is right.
        entries = _PERF_MAP_LINE.finditer(self._text)
        self._keys = sorted(int(entry[1], 16) << 32 | entry.start() for entry in entries)

    def find(self, address: int) -> Listed | None:
        after = bisect_right(self._keys, address << 32 | 0xFFFFFFFF)
        nearby = self._keys[max(0, after - _LOOK_BACK) : after]
        for position in sorted((key & 0xFFFFFFFF for key in nearby), reverse=True):
            if entry := _PERF_MAP_LINE.match(self._text, position):
                start, size = int(entry[1], 16), int(entry[2], 16)
                if address < start + size:
                    return Listed(_jit_frame(entry[3]), start, start + size)
        return None


class KernelSymbols:
    def __init__(self, fd: int | None) -> None:
        # Addresses have a fixed width, so the lines sort by them. Hidden ones are all zeros.
        self._lines = sorted(re.findall(rb"^f[0-9a-f]{15} [tTwW] \S+", _read(fd), re.MULTILINE))

    def find(self, address: int) -> Listed | None:
        after = bisect_right(self._lines, b"%016x~" % address)
        if not after:
            return None
        start = int(self._lines[after - 1][:16], 16)
        end = int(self._lines[after][:16], 16) if after < len(self._lines) else start + 4096
        if address >= min(end, start + _MAX_KERNEL_FUNCTION):
            return None
        name = printable(self._lines[after - 1][19:])
        return Listed(Frame(names.origin(name)), start, end)

    def has(self, name: str, address: int) -> bool:
        after = bisect_right(self._lines, b"%016x~" % address)
        nearby = self._lines[max(0, after - _LOOK_BACK) : after]
        return any(
            line[19:] == os.fsencode(name) and int(line[:16], 16) == address for line in nearby
        )


def _jit_frame(name: bytes) -> Frame:
    text = printable(name, 512)
    if script := _JAVASCRIPT.fullmatch(text):
        return Frame(script[1] or "(anonymous)", script[2], int(script[3]))
    return Frame(text)


def _read(fd: int | None) -> bytes:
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
