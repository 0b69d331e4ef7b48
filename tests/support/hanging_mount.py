"""A FUSE file system with one file, which stops answering on demand."""

import ctypes
import errno
import os
import select
import stat
import struct
import threading
from contextlib import suppress

from .programs import require

_LOOKUP, _FORGET, _GETATTR, _OPEN, _READ, _STATFS, _RELEASE = 1, 2, 3, 14, 15, 17, 18
_FLUSH, _INIT, _INTERRUPT, _BATCH_FORGET = 25, 26, 36, 42
_HEADER = struct.Struct("IIQQIII4x")
_ROOT, _FILE = 1, 2
_MNT_DETACH = 2
_libc = ctypes.CDLL(None, use_errno=True)


class HangingMount:
    """After `hang`, it takes the requests of all threads but those spared, and answers none."""

    def __init__(self, directory, name, content):
        self.path = directory / name
        self._content = content
        self._spared = None
        self._held = []
        self._stopping = False

    def __enter__(self):
        require(os.path.exists("/dev/fuse"), "/dev/fuse")
        self.path.parent.mkdir()
        self._device = os.open("/dev/fuse", os.O_RDWR)
        options = f"fd={self._device},rootmode=40000,user_id=0,group_id=0,allow_other".encode()
        require(not _libc.mount(b"hanging", bytes(self.path.parent), b"fuse", 0, options), "FUSE")
        self._thread = threading.Thread(target=self._serve)
        self._thread.start()
        return self

    def __exit__(self, *_):
        self._stopping = True
        self._thread.join()
        os.close(self._device)  # fails whatever still waits
        _libc.umount2(bytes(self.path.parent), _MNT_DETACH)

    def hang(self, *spared):
        self._spared = spared

    def recover(self):
        self._spared = None

    def _serve(self):
        while not self._stopping:
            if select.select([self._device], [], [], 0.05)[0]:
                with suppress(OSError):
                    self._held.append(os.read(self._device, 1 << 20))
            requests, self._held = self._held, []
            for request in requests:
                _, kind, unique, node, _, _, thread = _HEADER.unpack_from(request)
                if kind in (_FORGET, _BATCH_FORGET, _INTERRUPT):
                    continue
                spared = None if kind == _INIT else self._spared
                if spared is not None and thread not in spared:
                    self._held.append(request)
                    continue
                answer = self._answer(kind, node, request[_HEADER.size :])
                error, body = (-answer, b"") if isinstance(answer, int) else (0, answer)
                with suppress(OSError):
                    os.write(self._device, struct.pack("IiQ", 16 + len(body), error, unique) + body)

    def _answer(self, kind, node, body):
        if kind == _INIT:
            return struct.pack("IIIIHHI40x", 7, 31, 0, 0, 0, 0, 4096)
        if kind == _LOOKUP:
            if body.rstrip(b"\0") != self.path.name.encode():
                return errno.ENOENT
            return struct.pack("Q32x", _FILE) + self._attributes(_FILE)
        if kind == _GETATTR:
            return bytes(16) + self._attributes(node)
        if kind == _READ:
            offset, size = struct.unpack_from("8xQI", body)
            return self._content[offset : offset + size]
        empty = {_OPEN: bytes(16), _STATFS: bytes(80), _FLUSH: b"", _RELEASE: b""}
        return empty.get(kind, errno.ENOSYS)

    def _attributes(self, node):
        mode = (stat.S_IFDIR if node == _ROOT else stat.S_IFREG) | 0o755
        return struct.pack("QQ44xII20x", node, len(self._content), mode, 1)
