"""Files, lines and inlined functions, read from DWARF one compilation unit at a time."""

import mmap
import posixpath
import struct
from bisect import bisect_right
from collections.abc import Iterator
from dataclasses import dataclass

from ...exporters.text import printable
from . import _dwarf
from .elf import MAX_INFLATED, Elf

_NEEDED = ("info", "abbrev", "str", "str_offsets", "addr", "ranges", "rnglists", "line", "line_str")
_NAMES_OTHER_FILES = (".gnu_debugaltlink", ".debug_sup")


@dataclass(frozen=True, slots=True)
class Scope:
    name: str  # mangled, where the compiler says how
    file: str
    line: int
    entry: int  # tells one inlined copy from another


class DebugInfo:
    def __init__(self, elf: Elf, shared: Elf | None) -> None:
        images = _image(elf), _image(shared) if shared else b""
        self.inflated = sum(len(image) for image in images if isinstance(image, bytearray))
        self._images = images
        self._reader = _dwarf.Reader(*images)
        self._units = memoryview(self._reader.units()).cast("Q")
        self._functions: dict[int, memoryview] = {}

    def scopes(self, address: int) -> list[Scope]:
        """The function at `address`, then those inlined into it there, outermost first."""
        if (unit := _entry_at(self._units, address)) is None:
            return []
        if unit not in self._functions:
            self._functions[unit] = memoryview(self._reader.functions(unit)).cast("Q")
        if (function := _entry_at(self._functions[unit], address)) is None:
            return []
        return [
            Scope(_text(name), _path(directory, file), line, entry)
            for name, directory, file, line, entry in self._reader.scopes(function, address)
        ]

    def inlined(self, name: str, near: int | None = None) -> Iterator[tuple[str, int]]:
        """Mangled name and address of the inlined copies: all, or those in the unit of `near`."""
        if near is None and all(image.find(_bytes(name)) < 0 for image in self._images):
            return  # far quicker than the walk
        units = self._all_units() if near is None else [_entry_at(self._units, near)]
        for unit in (unit for unit in units if unit is not None):
            for mangled, address in self._reader.inlined(unit, _bytes(name)):
                yield _text(mangled), address

    def defined(self, names: set[str]) -> set[str]:
        """Those that name a function with a body in the source, as an alias does not."""
        units = map(self._reader.definitions, self._reader.every_unit())
        return names.intersection(_text(name) for unit in units for name in unit)

    def statements(self, file: str) -> Iterator[tuple[str, int, int]]:
        """Path, line and address of each statement in the files whose paths end in `file`."""
        suffix = "/" + posixpath.normpath(file).lstrip("/")
        base_name = _bytes(posixpath.basename(file))
        for unit in self._all_units():
            for directory, name, line, address in self._reader.statements(unit, base_name):
                if f"/{(path := _path(directory, name))}".endswith(suffix):
                    yield path, line, address

    def _all_units(self) -> list[int]:
        return sorted(set(self._units[2::3]))


def has_debug_info(elf: Elf) -> bool:
    return ".debug_info" in elf.sections or ".zdebug_info" in elf.sections


def _entry_at(ranges: memoryview, address: int) -> int | None:
    at = 3 * (bisect_right(ranges[::3], address) - 1)
    return ranges[at + 2] if at >= 0 and address < ranges[at + 1] else None


def _image(elf: Elf) -> mmap.mmap | bytes | bytearray:
    """What libdw may see. Left alone it would inflate without limit, and open paths itself."""
    if not elf.may_inflate and not any(map(elf.sections.get, _NAMES_OTHER_FILES)):
        return elf.image
    names = b"".join(b"\0.debug_" + name.encode() for name in _NEEDED) + b"\0"
    image = bytearray(64) + names
    section = struct.Struct("<II16xQQ24x")
    headers = [bytes(64), section.pack(0, 3, 64, len(names))]
    for name in (f".debug_{name}" for name in _NEEDED):
        data = elf.data(name)
        if len(image) + len(data) > MAX_INFLATED:
            return b""
        if data:
            at = names.index(name.encode() + b"\0")
            headers.append(section.pack(at, 1, len(image), len(data)))
            image += data
            image += bytes(8 - len(image) % 8)  # also ends a string that runs off its section
    image[:40] = elf.image[:32] + bytes(8)
    struct.pack_into("<Q4x6H", image, 40, len(image), 64, 0, 0, 64, len(headers), 1)
    image += b"".join(headers)
    return image


def _path(directory: bytes, file: bytes) -> str:
    if not file:
        return ""
    # libdw has already put a relative directory in front of some names.
    joined = file if file.startswith(directory + b"/") else posixpath.join(directory, file)
    return printable(posixpath.normpath(joined))


def _text(data: bytes) -> str:
    return data[:4096].decode(errors="surrogateescape")


def _bytes(text: str) -> bytes:
    return text.encode(errors="surrogateescape").partition(b"\0")[0]
