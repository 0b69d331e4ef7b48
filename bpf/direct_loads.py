"""From Linux 6.2 a program can read any kernel address with a load, where it needed a helper."""

import functools
import os
import struct

from .btf import function_id, structure_id
from .errors import BpfError
from .loading import ProgramType, load

_INSTRUCTION = struct.Struct("<BBhi")
_CALL, _OF_KERNEL_FUNCTION = 0x85, 0x20
_STAND_IN = 0x7A115CA5  # bcc cannot link a kernel function, so the C calls a helper of this number


@functools.cache
def direct_load_macros() -> dict[str, int]:
    """For `kernel_word`. Empty where the kernel lacks the function, or runs BPF with no JIT."""
    holder = structure_id("__kernel_timespec")  # any that starts with a word
    if _cast() <= 0 or holder <= 0:
        return {}
    trial = (
        (0xB7, 0x01, 0, 0),  # r1 = 0
        (0xB7, 0x02, 0, holder),  # r2 = holder
        (_CALL, _OF_KERNEL_FUNCTION, 0, _cast()),
        (0x79, 0x00, 0, 0),  # r0 = *(u64 *)r0
        (0xB7, 0x00, 0, 0),  # r0 = 0
        (0x95, 0x00, 0, 0),  # exit
    )
    code = b"".join(_INSTRUCTION.pack(*each) for each in trial)
    try:
        os.close(load("probe_loads", ProgramType.RAW_TRACEPOINT, code, 0))
    except BpfError:
        return {}
    return {"READ_ONLY_CAST": _STAND_IN, "WORD_HOLDER": holder}


def linked(code: bytes) -> bytes:
    call = _INSTRUCTION.pack(_CALL, _OF_KERNEL_FUNCTION, 0, _cast())
    return code.replace(_INSTRUCTION.pack(_CALL, 0, 0, _STAND_IN), call)


@functools.cache
def _cast() -> int:
    return function_id("bpf_rdonly_cast")
