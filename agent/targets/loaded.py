"""Which files a process has mapped at present. The kernel tells of mappings, not of their end."""

import os
import time
from collections.abc import Iterable, Sequence

from ..model.snapshot import Region
from .mapped_file import MappedFile
from .regions import ProcessFiles

# A plug-in that is loaded for each use would otherwise never have its probes in time.
LINGER_SECONDS = 60


class Loaded:
    def __init__(self, pid: int, files: ProcessFiles) -> None:
        self.regions: dict[Region, None] = {}  # of files, oldest first
        self._pid = pid
        self._files = files
        self._links: dict[MappedFile, str] = {}  # an entry of /proc/PID/map_files for each
        self._unmapped: dict[MappedFile, float] = {}  # since when

    def add(self, region: Region) -> None:
        for old in [old for old in self.regions if _replaces(region, old)]:
            del self.regions[old]
        self.regions[region] = None

    def settle(self, known: Iterable[Region], present: Sequence[Region]) -> None:
        """`present` was read from the process after `known` had been heard of."""
        by_origin: dict[int, list[Region]] = {}
        for region in present:
            if region.inode:
                by_origin.setdefault(region.start - region.offset, []).append(region)
        links = {}
        for region in known:
            alike = by_origin.get(region.start - region.offset, ())
            if not (now := next((each for each in alike if _overlap(each, region)), None)):
                self.regions.pop(region, None)
            elif region in self.regions and (file := self._files.file_of(region)):
                links[file] = f"/proc/{self._pid}/map_files/{now.start:x}-{now.end:x}"
        moment = time.monotonic()
        self._unmapped = {
            file: since
            for file, since in (dict.fromkeys(self._links, moment) | self._unmapped).items()
            if file not in links and moment - since < LINGER_SECONDS and file.leased
        }
        self._links = links

    def files(self) -> list[MappedFile]:
        behind = filter(None, map(self._files.file_of, self.regions))
        return [file for file in dict.fromkeys(behind) if not file.outdated]

    def lingers(self, file: MappedFile) -> bool:
        """It is unmapped, but its lease vouches for its probes should it come back."""
        return file in self._unmapped and file.leased and not file.outdated

    def may_have_left(self, file: MappedFile) -> bool:
        if file in self._unmapped:
            return time.monotonic() - self._unmapped[file] > LINGER_SECONDS
        return file in self._links and not os.path.lexists(self._links[file])


def _overlap(one: Region, other: Region) -> bool:
    return one.start < other.end and other.start < one.end


def _replaces(new: Region, old: Region) -> bool:
    """A part of a mapping is told of again when its protection changes."""
    is_part = new.inode == old.inode and old.start <= new.start and new.end <= old.end
    return _overlap(new, old) and (not is_part or (new.start, new.end) == (old.start, old.end))
