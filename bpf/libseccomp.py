"""libseccomp, which knows each architecture's system calls and builds filters of them."""

import ctypes
import errno
import functools
import os
from collections.abc import Iterable
from ctypes import c_int, c_uint, c_uint32, c_void_p

# From <seccomp.h>.
_ACT_ALLOW, _ACT_ERRNO = 0x7FFF0000, 0x00050000
_FLTATR_ACT_BADARCH, _FLTATR_API_SYSRAWRC = 2, 9


@functools.cache
def _library() -> ctypes.CDLL:
    try:
        library = ctypes.PyDLL("libseccomp.so.2")  # no call waits, so each keeps the GIL
    except OSError:
        raise OSError(errno.ELIBACC, "libseccomp is missing; install libseccomp2") from None
    library.seccomp_init.restype = c_void_p
    library.seccomp_attr_set.argtypes = (c_void_p, c_int, c_uint32)
    library.seccomp_rule_add_array.argtypes = (c_void_p, c_uint32, c_int, c_uint, c_void_p)
    library.seccomp_load.argtypes = library.seccomp_release.argtypes = (c_void_p,)
    library.seccomp_arch_resolve_name.restype = c_uint32
    library.seccomp_syscall_resolve_num_arch.argtypes = (c_uint32, c_int)
    library.seccomp_syscall_resolve_num_arch.restype = c_void_p
    library.free.argtypes = (c_void_p,)
    return library


@functools.cache
def syscall_number(name: str) -> int:
    """On this machine. Negative when it has no such call."""
    return int(_library().seccomp_syscall_resolve_name(name.encode()))


@functools.lru_cache(maxsize=1024)
def syscall_name(architecture: str, number: int) -> str | None:
    """Of any architecture, such as x86_64. None when the library knows no such call."""
    library = _library()
    token = library.seccomp_arch_resolve_name(architecture.encode())
    if not (name := library.seccomp_syscall_resolve_num_arch(token, number)):
        return None
    try:
        return ctypes.string_at(name).decode()
    finally:
        library.free(name)


def allow_only(names: Iterable[str]) -> None:
    """Every other system call of this thread fails with EPERM, for good. Sets no_new_privs."""
    library, refuse = _library(), _ACT_ERRNO | errno.EPERM
    if not (context := library.seccomp_init(refuse)):
        raise OSError(errno.EINVAL, "libseccomp cannot start a filter")
    try:
        _check(library.seccomp_attr_set(context, _FLTATR_ACT_BADARCH, refuse))
        _check(library.seccomp_attr_set(context, _FLTATR_API_SYSRAWRC, 1))
        for number in map(syscall_number, names):
            _check(library.seccomp_rule_add_array(context, _ACT_ALLOW, number, 0, None))
        _check(library.seccomp_load(context))
    finally:
        library.seccomp_release(context)


def _check(result: int) -> None:
    if result < 0:
        raise OSError(-result, os.strerror(-result))
