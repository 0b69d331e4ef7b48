"""Tells the kernel where a process publishes the span that is current on each of its threads."""

import logging
import re
from contextlib import suppress

from ...bpf import layout
from ..errors import TailsnapError
from ..model.thread_local import ThreadLocal, TlsModel
from ..targets.mapped_file import MappedFile
from .image import Image
from .services import Services

log = logging.getLogger(__name__)

# Datadog's tracers decide what to keep when a trace ends, and leave the flag clear until then.
_SAMPLES_LATE = re.compile("ddtrace|datadog")
_GLIBC_ENTRY, _MUSL_ENTRY = 16, 8  # bytes for each module in a thread's table of TLS blocks


class ThreadContextSource:
    def __init__(self, services: Services, image: Image) -> None:
        self._planner = services.planner
        self._kernel = services.programs.thread_contexts
        self._image = image
        self._has_warned = False
        self._is_stopped = False

    async def place(self) -> None:
        """Follows the process's files. The loader may fill the slot later: the kernel reads it."""
        for nth, file in enumerate(list(self._image.loaded)):
            with suppress(TailsnapError):  # a broken library must not stop the tracing of the rest
                variable = (await self._planner.runtime(self._image.files, file)).thread_context
                if variable and (source := self._source(file, variable, is_program=nth == 0)):
                    self._tell_kernel(source)
                    return
        self._forget()

    def _source(
        self, file: MappedFile, variable: ThreadLocal, *, is_program: bool
    ) -> layout.ContextSource | None:
        image, files = self._image, self._image.files
        regions = [each for each in files.regions if files.file_of(each) is file]
        if not (is_program if variable.model is TlsModel.LOCAL_EXEC else regions):
            return None
        is_musl = any("/ld-musl-" in image.path_of(each) for each in image.loaded)
        return layout.ContextSource(
            slot=regions[-1].start - regions[-1].offset + variable.slot if regions else 0,
            offset=variable.offset,
            model=layout.TlsAccess[variable.model.name],
            module_bytes=_MUSL_ENTRY if is_musl else _GLIBC_ENTRY,
            samples_late=bool(_SAMPLES_LATE.search(image.path_of(file))),
        )

    def _tell_kernel(self, source: layout.ContextSource) -> None:
        try:
            if not self._is_stopped:
                self._kernel.read_from(self._image.pid, source)
        except OSError as error:
            if not self._has_warned:
                news = "process %d: its thread context gives no parents: %s"
                log.warning(news, self._image.pid, error.strerror)
            self._has_warned = True

    def _forget(self) -> None:
        if not self._is_stopped:  # else the PID may be another watch's
            self._kernel.forget(self._image.pid)

    def stop(self) -> None:
        self._forget()
        self._is_stopped = True
