"""System calls that Python does not wrap."""

import ctypes
import os

from .libseccomp import syscall_number

_libc = ctypes.CDLL(None, use_errno=True)
_libc.syscall.restype = ctypes.c_long


def syscall(name: str, *arguments: int) -> int:
    """Pointers go as addresses. Raises OSError when the call fails."""
    result: int = _libc.syscall(*map(ctypes.c_long, (syscall_number(name), *arguments)))
    if result < 0:
        code = ctypes.get_errno()
        raise OSError(code, os.strerror(code))
    return result
