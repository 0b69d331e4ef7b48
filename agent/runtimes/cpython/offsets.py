"""Where each version keeps the fields that bpf/src/runtimes/cpython.c reads.

A test compares these with the headers of each version.
"""

import struct
from typing import NamedTuple

OLDEST, NEWEST = 11, 15
DEBUG_OFFSETS_BYTES = 1024


class Offsets(NamedTuple):
    """In the order of `struct py_offsets`. A field that a version lacks is 0."""

    interpreters: int  # in _PyRuntime, the head of their list
    shared_gil: int  # in _PyRuntime, where interpreters do not point to their own
    interpreter_next: int
    interpreter_threads: int
    interpreter_gil: int
    interpreter_collecting: int
    thread_next: int
    thread_interpreter: int
    thread_id: int
    thread_frame: int
    thread_cframe: int  # where the current frame is found through a structure on the C stack
    cframe_frame: int
    cframe_previous: int
    frame_code: int
    frame_previous: int
    frame_owner: int
    frame_is_entry: int  # where an entry from C has no frame of its own
    code_file: int
    code_name: int
    code_line: int
    ascii_text: int
    compact_text: int
    thread_context: int

    def at(self, runtime: int) -> "Offsets":
        """With addresses for the offsets in _PyRuntime."""
        gil = self.shared_gil and runtime + self.shared_gil
        return self._replace(interpreters=runtime + self.interpreters, shared_gil=gil)


_3_11 = Offsets(
    interpreters=40,
    shared_gil=360,
    interpreter_next=0,
    interpreter_threads=16,
    interpreter_gil=0,
    interpreter_collecting=848,
    thread_next=8,
    thread_interpreter=16,
    thread_id=152,
    thread_frame=0,
    thread_cframe=56,
    cframe_frame=8,
    cframe_previous=16,
    frame_code=32,
    frame_previous=48,
    frame_owner=69,
    frame_is_entry=68,
    code_file=112,
    code_name=128,
    code_line=72,
    ascii_text=48,
    compact_text=72,
    thread_context=224,
)
_3_12 = _3_11._replace(
    shared_gil=0,
    interpreter_threads=72,
    interpreter_gil=384,
    interpreter_collecting=312,
    thread_id=136,
    cframe_frame=0,
    cframe_previous=8,
    frame_code=0,
    frame_previous=8,
    frame_owner=70,
    frame_is_entry=0,
    code_line=68,
    ascii_text=40,
    compact_text=56,
    thread_context=208,
)
FIXED = {11: _3_11, 12: _3_12}

_COOKIE = b"xdebugpy"
_COMPACT_EXTRA = 16  # PyCompactUnicodeObject, beyond PyASCIIObject
_CONTEXT_BEFORE_CHUNK = 24  # in a thread's state; only the second is published


class _Places(NamedTuple):
    """Which word of _Py_DebugOffsets begins each of its parts, or holds a field that has moved."""

    gc_in_interpreter: int
    gil_in_interpreter: int
    thread: int
    thread_id: int
    frame: int
    code: int
    string: int
    gc: int


_PLACES = {
    13: _Places(10, 14, thread=19, thread_id=24, frame=28, code=34, string=67, gc=71),
    14: _Places(11, 15, thread=22, thread_id=27, frame=31, code=39, string=77, gc=81),
    15: _Places(11, 15, thread=22, thread_id=30, frame=39, code=47, string=89, gc=94),
}


def is_free_threaded(runtime: bytes) -> bool:
    return runtime.startswith(_COOKIE) and any(runtime[16:24])


def published(minor: int, runtime: bytes) -> Offsets | None:
    """From the _Py_DebugOffsets with which _PyRuntime begins; None unless they make sense."""
    if len(runtime) != DEBUG_OFFSETS_BYTES or not runtime.startswith(_COOKIE):
        return None
    words, at = struct.unpack(f"<{len(runtime) // 8}Q", runtime), _PLACES[minor]
    found = Offsets(
        interpreters=words[5],
        shared_gil=0,
        interpreter_next=words[8],
        interpreter_threads=words[9],
        interpreter_gil=words[at.gil_in_interpreter],
        interpreter_collecting=words[at.gc_in_interpreter] + words[at.gc + 1],
        thread_next=words[at.thread + 2],
        thread_interpreter=words[at.thread + 3],
        thread_id=words[at.thread_id],
        thread_frame=words[at.thread + 4],
        thread_cframe=0,
        cframe_frame=0,
        cframe_previous=0,
        frame_code=words[at.frame + 2],
        frame_previous=words[at.frame + 1],
        frame_owner=words[at.frame + 5],
        frame_is_entry=0,
        code_file=words[at.code + 1],
        code_name=words[at.code + 3],
        code_line=words[at.code + 5],
        ascii_text=words[at.string + 3],
        compact_text=words[at.string + 3] + _COMPACT_EXTRA,
        thread_context=max(0, words[at.thread_id + 2] - _CONTEXT_BEFORE_CHUNK),
    )
    # The program reads a frame up to its owner, and a code object up to its name.
    makes_sense = (
        max(found) < 2**32
        and max(found.frame_code, found.frame_previous) < found.frame_owner < 256
        and max(found.code_file, found.code_line) < found.code_name < 256
        and words[at.string + 1 : at.string + 3] == (32, 16)  # a string's state and length
    )
    return found if makes_sense else None
