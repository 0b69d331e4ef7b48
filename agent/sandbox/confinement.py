"""Takes away everything that parsing does not need, for good."""

import ctypes
import os
import resource
import struct

from ...bpf.libseccomp import allow_only

# No account has this id, so the worker shares nothing with other processes that run as nobody.
WORKER_ID = 65533

_PR_SET_DUMPABLE = 4
# Nothing here opens a path, makes a socket or a process, or reaches another process.
_ALLOWED = """
read write pread64 pwrite64 readv writev lseek close dup fcntl fstat newfstatat ftruncate
memfd_create mmap munmap mremap mprotect madvise brk sendmsg recvmsg sendto recvfrom futex
rt_sigaction rt_sigprocmask rt_sigreturn clock_gettime getrandom getpid gettid exit exit_group
"""
_libc = ctypes.CDLL(None, use_errno=True)


def confine(memory: int) -> None:
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    # Unlike the address space, this leaves out the files that are mapped to be read.
    ceiling = resource.getrlimit(resource.RLIMIT_DATA)[1]
    memory = memory if ceiling == resource.RLIM_INFINITY else min(memory, ceiling)
    resource.setrlimit(resource.RLIMIT_DATA, (memory, memory))
    os.chdir("/")
    if os.geteuid() == 0:
        os.setgroups([])
        os.setresgid(WORKER_ID, WORKER_ID, WORKER_ID)
        os.setresuid(WORKER_ID, WORKER_ID, WORKER_ID)
    _drop_capabilities()
    _prctl(_PR_SET_DUMPABLE, 0)
    allow_only(_ALLOWED.split())


def _drop_capabilities() -> None:
    """A change of user does this too, but the agent may have capabilities without being root."""
    version_3 = ctypes.create_string_buffer(struct.pack("Ii", 0x20080522, 0))
    _check(_libc.capset(version_3, ctypes.create_string_buffer(24)))


def _prctl(*arguments: int) -> None:
    _check(_libc.prctl(*map(ctypes.c_ulong, (*arguments, 0, 0, 0, 0)[:5])))


def _check(result: int) -> None:
    if result:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
