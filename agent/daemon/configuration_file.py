"""Notices when the configuration file changes."""

import asyncio
import threading
import time
from concurrent.futures import Future
from pathlib import Path
from queue import SimpleQueue

from ..config.configuration import Configuration, parse_configuration, read_file
from ..errors import InputError

_WRITE_SECONDS = 0.2  # a file that stays the same for this long is taken to be fully written
READ_SECONDS = 5.0


class ConfigurationFile:
    """Comparing contents sees an edit, a rename and a ConfigMap's swap of links alike.

    After the first time it is read on a thread, since its mount may hang. An executor's thread
    will not do: Python waits for those at exit.
    """

    def __init__(self, path: Path) -> None:
        self._path = path
        self._loaded: bytes | None = None
        self._requests: SimpleQueue[tuple[Future[bytes | None], bool]] = SimpleQueue()
        self._reading: Future[bytes | None] | None = None
        self._due = 0.0

    def load(self) -> Configuration:
        self._loaded = read_file(self._path)
        threading.Thread(target=self._serve, name="configuration", daemon=True).start()
        return parse_configuration(self._loaded, str(self._path))

    async def reload(self) -> Configuration:
        self._loaded = None
        self._loaded = await self._read(even_a_pipe=True)
        return parse_configuration(self._loaded or b"", str(self._path))

    async def has_changed(self) -> bool:
        if (content := await self._content()) == self._loaded:
            return False
        await asyncio.sleep(_WRITE_SECONDS)
        return await self._content() == content

    async def _content(self) -> bytes | None:
        try:
            return await self._read(even_a_pipe=False)
        except (InputError, OSError):
            return None

    async def _read(self, *, even_a_pipe: bool) -> bytes | None:
        if not self._reading or self._reading.done():
            self._reading, self._due = Future(), time.monotonic() + READ_SECONDS
            self._requests.put((self._reading, even_a_pipe))
        if (left := self._due - time.monotonic()) > 0:
            waiting = asyncio.wrap_future(self._reading)
            waiting.add_done_callback(lambda done: done.exception())  # it is raised below
            await asyncio.wait([waiting], timeout=left)
        if not self._reading.done():
            raise InputError(
                f"reading {self._path} has taken over {READ_SECONDS:g} s",
                "Check the mount that holds it.",
            )
        return self._reading.result()

    def _serve(self) -> None:
        while True:
            reading, even_a_pipe = self._requests.get()
            try:
                # A pipe, as in --config <(...), gives its content only once.
                is_spent = not even_a_pipe and self._path.is_fifo()
                reading.set_result(self._loaded if is_spent else read_file(self._path))
            except (InputError, OSError) as error:
                reading.set_exception(error)
