"""Finds the files whose code a process has replaced with a copy. The kernel probes only files."""

import os
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from ..model.plan import Placement


@dataclass(frozen=True, slots=True)
class _Mapping:
    start: int
    end: int
    offset: int
    executable: bool
    path: str  # empty when anonymous


@dataclass(frozen=True, slots=True)
class MovedFile:
    path: str
    remaining: tuple[range, ...]  # the file offsets whose code still comes from the file

    def has_moved(self, placement: Placement) -> bool:
        sites = (placement.entry, placement.cheap_entry, *placement.returns, *placement.tail_calls)
        sites += (*placement.cheap_returns, *placement.after_calls)
        return not all(any(site.offset in part for part in self.remaining) for site in sites)


def moved_files(pid: int) -> list[MovedFile]:
    try:
        return parse_moved_files(Path(f"/proc/{pid}/maps").read_bytes())
    except OSError:
        return []


def parse_moved_files(maps: bytes) -> list[MovedFile]:
    """A file's own mappings lie together. Other code straight before a later one took its place."""
    mappings = list(_mappings(maps))
    paths: dict[str, None] = {}
    code = None
    for each in mappings:
        if code and each.path not in ("", code.path) and each.offset:
            paths[each.path] = None
        if each.executable or each.path:
            code = each if each.executable else None
    code_parts = [each for each in mappings if each.executable]
    return [
        MovedFile(path, tuple(_offsets(each) for each in code_parts if each.path == path))
        for path in paths
    ]


def _offsets(mapping: _Mapping) -> range:
    return range(mapping.offset, mapping.offset + mapping.end - mapping.start)


def _mappings(maps: bytes) -> Iterator[_Mapping]:
    for line in maps.split(b"\n")[:-1]:
        addresses, permissions, offset, _, inode, *name = line.split(maxsplit=5)
        start, end = (int(part, 16) for part in addresses.split(b"-"))
        path = os.fsdecode(name[0]).removesuffix(" (deleted)") if name and int(inode) else ""
        yield _Mapping(start, end, int(offset, 16), b"x" in permissions, path)
