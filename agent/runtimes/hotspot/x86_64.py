"""HotSpot's frames on x86-64, and how far its generated code has come in making or leaving one."""

import re
from enum import Enum, auto

WORD = 8
# DWARF numbers. On entry to an interpreted method r13 is the caller's stack pointer, and rax
# holds the return address for a moment. From then on r13 points to the current bytecode.
RAX, R13 = 0, 13
# An interpreted frame, in bytes from its frame pointer.
SENDER_SP, METHOD, CACHE, BYTECODE = -8, -24, -48, -64
# Where the stub that calls Java from C++ keeps its caller's registers, by DWARF number.
CALL_STUB_SAVES = {3: -56, 12: -64, 13: -72, 14: -80, 15: -88}
# The stub that checks a compiled method on entry pushes this below its return address.
BARRIER_COOKIE = 2**64 - 1

PROLOGUE_BYTES = 96
LOOK_AHEAD = 8
CALL_BYTES = 5
ENTER = (b"\x55", b"\x48\x8b\xec")  # push rbp; mov rbp, rsp
_GROWS = re.compile(rb"\x48[\x81\x83]\xec")  # sub rsp, N
_PUSHED = re.compile(rb"\x55(?:\x48\x8b\xec)?\Z")  # push rbp; mov rbp, rsp
_SAVES = re.compile(rb"\x48\x89[\x6c\xac]\x24")  # mov [rsp + N], rbp
# The poll for a safepoint on the way out, `cmp rsp, [r15 + N]; ja`, and `ret`.
_LEAVING = re.compile(rb"\x49\x3b[\x67\xa7]|\x0f\x87....\xc3|\xc3", re.DOTALL)
_CALL = re.compile(rb"(?:\xe8....|\xff[\xd0-\xd7])\Z", re.DOTALL)


class FrameStage(Enum):
    """What there is of a frame."""

    RETURN_ADDRESS = auto()
    PUSHED = auto()  # and the caller's frame pointer
    RESERVED = auto()  # all its room, but the caller's frame pointer is still in its register
    WHOLE = auto()
    LINKED = auto()  # it has a frame pointer of its own


def in_prologue(done: bytes, ahead: bytes) -> FrameStage:
    if _GROWS.search(done):
        return FrameStage.RESERVED if _SAVES.match(ahead) else FrameStage.WHOLE
    return FrameStage.PUSHED if _PUSHED.search(done) else FrameStage.RETURN_ADDRESS


def in_body(ahead: bytes) -> FrameStage:
    if ahead.startswith(b"\x5d"):  # pop rbp
        return FrameStage.PUSHED
    return FrameStage.RETURN_ADDRESS if _LEAVING.match(ahead) else FrameStage.WHOLE


def ends_with_call(code: bytes) -> bool:
    return bool(_CALL.search(code))
