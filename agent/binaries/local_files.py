"""Opens the files of a traced process, without ever leaving its root."""

import ctypes
import errno
import logging
import mmap
import os
import re
import stat
import struct
from collections.abc import Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Self

from ..errors import InputError
from ..model.interpreter import Query
from ..model.snapshot import Region

log = logging.getLogger(__name__)

_libc = ctypes.CDLL(None, use_errno=True)
_SYS_OPENAT2 = 437
_RESOLVE_NO_MAGICLINKS, _RESOLVE_IN_ROOT = 0x02, 0x10
# proc, sysfs, debugfs and tracefs call their files regular, but /proc/kcore is the kernel's
# memory and a read of /proc/kmsg takes messages away from their reader.
_KERNEL_FILE_SYSTEMS = {0x9FA0, 0x62656572, 0x64626720, 0x74726163}


class LocalFiles:
    """`Files` under a directory, or under the root of a live process."""

    def __init__(self, root: Path = Path("/")) -> None:
        try:
            self._root = os.open(root, os.O_PATH | os.O_DIRECTORY)
        except OSError as error:
            cause = f"cannot open the directory {root}: {error.strerror}"
            raise InputError(cause, "Check its name and permissions.") from None
        self._is_host = os.path.samestat(os.fstat(self._root), os.stat("/"))
        self._mounts = ""  # names the mount namespace
        self._process: int | None = None
        self._inner_pid: int | None = None

    @classmethod
    def of_process(cls, pid: int) -> Self:
        """Keeps working after the process has exited. Raises OSError if it is already gone."""
        process = os.open(f"/proc/{pid}", os.O_PATH | os.O_DIRECTORY)
        try:
            status = Path(f"/proc/self/fd/{process}/status").read_bytes()
            mounts = os.readlink("ns/mnt", dir_fd=process)
            root = os.open("root", os.O_PATH | os.O_DIRECTORY, dir_fd=process)
        except OSError:
            os.close(process)
            raise
        files = cls.__new__(cls)
        inner = re.search(rb"^NSpid:.*\b(\d+)$", status, re.MULTILINE)
        files._root, files._process, files._is_host = root, process, False
        files._mounts = mounts
        files._inner_pid = int(inner[1]) if inner else pid
        return files

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def queue_for(self, path: str) -> object:
        """In `file_threads`. Which mounts a path crosses is not known until it is followed."""
        return self._mounts, os.path.dirname(path)

    def close(self) -> None:
        for fd in (self._root, self._process):
            if fd is not None and fd >= 0:
                os.close(fd)
        self._root, self._process = -1, None

    def mapped(self, region: Region) -> int | None:
        if region.path == "[vdso]":
            vdso = _own_vdso()
            fits = vdso is not None and os.fstat(vdso).st_size == region.end - region.start
            return os.dup(vdso) if vdso is not None and fits else None
        if not region.path.startswith("/") or region.path.startswith("//"):
            return None
        if self._process is not None:
            with suppress(OSError):
                link = f"map_files/{region.start:x}-{region.end:x}"
                fd = _elf_only(_reopen(os.open(link, os.O_PATH, dir_fd=self._process)))
                if (fd := self._if_same_file(fd, region)) is not None:
                    return fd
        return self._if_same_file(self.debug_file(region.path), region)

    def debug_file(self, path: str) -> int | None:
        return _elf_only(open_in_root(self._root, path))

    def debuginfod(self, build_id: str) -> int | None:
        if not os.environ.get("DEBUGINFOD_URLS"):
            return None
        from .debuginfod import download

        return _elf_only(download(build_id))

    def perf_map(self, pid: int) -> int | None:
        return open_in_root(self._root, f"/tmp/perf-{self._inner_pid or pid}.map")

    def answers(self, queries: Sequence[Query]) -> list[bytes]:
        return [b""] * len(queries)

    def kernel_symbols(self) -> int | None:
        if self._process is None and not self._is_host:
            return open_in_root(self._root, "/proc/kallsyms")
        try:
            return os.open("/proc/kallsyms", os.O_RDONLY)
        except OSError:
            return None

    def _if_same_file(self, fd: int | None, region: Region) -> int | None:
        # A recording's files may be copies, which only a build ID can vouch for.
        comparable = self._process is not None or (self._is_host and not region.build_id)
        if fd is None or not region.inode or not comparable:
            return fd
        if os.fstat(fd).st_ino == region.inode or _inode_when_mapped(fd) == region.inode:
            return fd
        os.close(fd)
        return None


def open_in_root(root_fd: int, path: str) -> int | None:
    """Opens a regular file for reading. Links and `..` resolve as if `root_fd` were `/`."""
    name = os.fsencode(path)
    if b"\0" in name:
        return None
    how = struct.pack("QQQ", os.O_PATH | os.O_CLOEXEC, 0, _RESOLVE_IN_ROOT | _RESOLVE_NO_MAGICLINKS)
    for _ in range(8):  # EAGAIN: a rename or a mount raced with the walk
        handle = _libc.syscall(_SYS_OPENAT2, root_fd, name, how, ctypes.c_size_t(len(how)))
        if handle >= 0:
            return _reopen(handle)
        if ctypes.get_errno() == errno.ENOSYS:
            _warn_of_old_kernel()
        if ctypes.get_errno() != errno.EAGAIN:
            break
    return None


@cache
def _warn_of_old_kernel() -> None:
    log.warning("this kernel lacks openat2 (Linux 5.6), so files cannot be opened by their paths")


def _reopen(handle: int) -> int | None:
    """Trades an O_PATH descriptor for a readable one. Opening a device could already act on it."""
    try:
        if not stat.S_ISREG(os.fstat(handle).st_mode):
            return None
        if file_system_type(handle) in _KERNEL_FILE_SYSTEMS:
            return None
        # Without O_NONBLOCK, the holder of a lease could stall the open.
        return os.open(f"/proc/self/fd/{handle}", os.O_RDONLY | os.O_NONBLOCK)
    except OSError:
        return None
    finally:
        os.close(handle)


def file_system_type(fd: int) -> int:
    statfs = (ctypes.c_long * 16)()
    if _libc.fstatfs(fd, statfs):
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return int(statfs[0])


def _elf_only(fd: int | None) -> int | None:
    if fd is not None:
        with suppress(OSError):
            if os.pread(fd, 4, 0) == b"\x7fELF":
                return fd
        os.close(fd)
    return None


def _inode_when_mapped(fd: int) -> int | None:
    """On overlayfs, stat and /proc/PID/maps can give one file two different numbers."""
    with suppress(OSError, ValueError), mmap.mmap(fd, 1, access=mmap.ACCESS_COPY) as mapping:
        start = b"%08x-" % ctypes.addressof(ctypes.c_char.from_buffer(mapping))
        for line in Path("/proc/self/maps").read_bytes().splitlines():
            if line.startswith(start):
                return int(line.split()[4])
    return None


@cache
def _own_vdso() -> int | None:
    """Every 64-bit process on a kernel has the same vDSO, so ours stands in for theirs."""
    maps = Path("/proc/self/maps").read_bytes()
    if not (found := re.search(rb"^(\w+)-(\w+) .* \[vdso\]$", maps, re.MULTILINE)):
        return None
    start, end = int(found[1], 16), int(found[2], 16)
    with open(os.memfd_create("vdso"), "wb") as copy:
        copy.write(ctypes.string_at(start, end - start))
        return os.open(f"/proc/self/fd/{copy.fileno()}", os.O_RDONLY)
