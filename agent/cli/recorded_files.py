"""The binaries that a recording names, with one warning for each that cannot be used."""

import logging
import os
from pathlib import Path

from ...exporters.text import printable
from ..binaries.local_files import LocalFiles
from ..binaries.mappings import is_anonymous
from ..decode import address_space
from ..model.snapshot import Region

log = logging.getLogger(__name__)


class RecordedFiles(LocalFiles):
    """Every process of a recording, and every mapping, asks for its files anew."""

    def __init__(self, symfs: Path) -> None:
        super().__init__(symfs)
        self._symfs = symfs
        self._said: set[str] = set()
        for logger in (log, address_space.log):
            logger.addFilter(self._is_news)

    def close(self) -> None:
        for logger in (log, address_space.log):
            logger.removeFilter(self._is_news)
        super().close()

    def mapped(self, region: Region) -> int | None:
        if region.path == "[vdso]" and (fd := self.debug_file("/[vdso]")) is not None:
            return fd  # that of the machine which recorded
        fd = super().mapped(region)
        if fd is None and region.path.startswith("/") and not is_anonymous(region):
            path = self._symfs / region.path.lstrip("/")
            log.warning("%s %s, so its functions have no names", printable(str(path)), _why(path))
        return fd

    def _is_news(self, record: logging.LogRecord) -> bool:
        is_news = record.getMessage() not in self._said
        self._said.add(record.getMessage())
        return is_news


def _why(path: Path) -> str:
    if not os.path.exists(path):
        return "was not found (see --symfs)"
    return "is not the ELF file that ran" if os.access(path, os.R_OK) else "may not be read"
