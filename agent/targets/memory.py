"""Answers a decoder's queries about one live process."""

import os
from collections.abc import Callable, Sequence
from contextlib import suppress

from ..binaries import file_threads
from ..binaries.file_threads import MountHangingError
from ..model.interpreter import LoadedInterpreter, Query


class LiveInterpreter:
    """The descriptor stays with the program that was running, past an exec or a reused PID."""

    def __init__(self, loaded: LoadedInterpreter, note: Callable[[int], bytes]) -> None:
        self.loaded = loaded
        self._note = note
        self._memory = None
        with suppress(OSError):
            self._memory = open(f"/proc/{loaded.pid}/mem", "rb", 0)  # noqa: SIM115

    def answers(self, queries: Sequence[Query]) -> list[bytes]:
        def answer() -> list[bytes]:
            return [self._read(*each) if each.size else self._note(each.place) for each in queries]

        if not any(query.size for query in queries):
            return answer()
        try:  # the memory may be a file's, on a mount that hangs
            return file_threads.call(("memory", self.loaded.pid), answer, "memory")
        except MountHangingError:
            return [b""] * len(queries)

    def _read(self, address: int, size: int) -> bytes:
        with suppress(OSError, OverflowError, ValueError):
            if self._memory and len(data := os.pread(self._memory.fileno(), size, address)) == size:
                return data
        return b""

    def close(self) -> None:
        if self._memory:
            self._memory.close()
