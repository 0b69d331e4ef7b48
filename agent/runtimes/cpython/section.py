"""What bpf/src/runtimes/cpython.c writes: a record's section, and a function's note."""

import codecs
import struct
from enum import IntFlag
from typing import NamedTuple

from ....exporters.text import printable

_HEADER = struct.Struct("<IHHI16s4x")
_FRAME = struct.Struct("<QQ")
_FUNCTION = struct.Struct("<144s96siBBBB")
_MULTIPLIER = 0x9E3779B97F4A7C15
_CUT = 0x80
# Found now, because a confined worker can import nothing.
_CODECS = {
    1: codecs.lookup("latin-1"),
    2: codecs.lookup("utf-16-le"),
    4: codecs.lookup("utf-32-le"),
}


class SectionFlag(IntFlag):
    WHOLE = 1  # the thread's outermost frame was reached
    COLLECTING = 2
    GIL_WAIT = 4
    HOLDER_COLLECTING = 8


class PythonSection(NamedTuple):
    flags: SectionFlag
    # Innermost first: the key of a function's note, and the stack address of an entry from C.
    # Either may be 0.
    frames: list[tuple[int, int]]
    holder: str  # of the GIL, as "name[tid]"
    holder_frames: list[tuple[int, int]]


class PythonFunction(NamedTuple):
    name: str
    file: str
    line: int


def read_section(data: bytes) -> PythonSection | None:
    if len(data) < _HEADER.size:
        return None
    flags, own, total, tid, name = _HEADER.unpack_from(data)
    if own > total or len(data) != _HEADER.size + total * _FRAME.size:
        return None
    frames = list(_FRAME.iter_unpack(data[_HEADER.size :]))
    holder = "{}[{}]".format(printable(name.partition(b"\0")[0]), tid) if tid else ""
    return PythonSection(SectionFlag(flags), frames[:own], holder, frames[own:])


def key_of(pid: int, note: bytes) -> int:
    key = pid
    for (word,) in struct.iter_unpack("<Q", note):
        key = (key ^ word) * _MULTIPLIER % 2**64
        key ^= key >> 32
    return key


def read_function(pid: int, key: int, note: bytes) -> PythonFunction | None:
    """None unless the note is whole, and the very one that the frame had when it was sampled."""
    if len(note) != _FUNCTION.size or key_of(pid, note) != key:
        return None
    file, name, line, file_bytes, file_width, name_bytes, name_width = _FUNCTION.unpack(note)
    if not (name := _text(name[:name_bytes], name_width, "{}…")):
        return None
    return PythonFunction(name, _text(file[:file_bytes], file_width, "…{}"), max(line, 0))


def _text(data: bytes, width: int, when_cut: str) -> str:
    if not (codec := _CODECS.get(width & ~_CUT)):
        return ""
    text = printable(codec.decode(data, "replace")[0])
    return when_cut.format(text) if width & _CUT else text
