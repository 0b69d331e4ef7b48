"""bcc's run-time library, which loads and attaches programs without LLVM."""

import ctypes
import functools
import os
from ctypes import c_char_p, c_int, c_uint32, c_uint64, c_void_p

from .errors import BccMissingError

_PROBE_ENTRY = 0


@functools.cache
def library(kind: type[ctypes.CDLL] = ctypes.CDLL) -> ctypes.CDLL:
    try:
        bcc = kind("libbcc_bpf.so.0", use_errno=True)
    except OSError:
        raise BccMissingError from None
    # bcc 0.26's Python binding leaves out the last argument, and so passes a stray semaphore.
    bcc.bpf_attach_uprobe.argtypes = (c_int, c_int, c_char_p, c_char_p, c_uint64, c_int, c_uint32)
    bcc.bpf_new_ringbuf.restype = c_void_p
    return bcc


def brief() -> ctypes.CDLL:
    """For calls that never wait. They keep the GIL, which takes far longer to get back."""
    return library(ctypes.PyDLL)


def checked(result: int) -> int:
    if result < 0:
        code = ctypes.get_errno()
        raise OSError(code, os.strerror(code))
    return result


def attach_perf_uprobe(program: int, path: bytes, offset: int, pid: int, semaphore: int) -> int:
    # When perf refuses a probe, bcc tries tracefs, where a probe would outlive us. The kernel
    # rejects this name there.
    name = b"tailsnap-perf-only"
    attach = library().bpf_attach_uprobe
    return checked(attach(program, _PROBE_ENTRY, name, path, offset, pid, semaphore))
